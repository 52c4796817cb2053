"""What may differ between classes over the whole image, as with another camera: colour, sharpness, noise, compression.

Each is measured in every image. If a class stands out, the edit that gives other images its look is a suspect.
"""

import io
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from camboard.batch.shortcuts.recurrence import Mark
from camboard.batch.shortcuts.sample import Example
from camboard.batch.shortcuts.stamps import corners_of
from camboard.batch.shortcuts.suspects import Kind, Suspect
from camboard.data.geometry import WHOLE, resized
from camboard.util.arrays import Array

_APART, _SOMEWHAT_APART = 0.8, 0.68  # how often an image of the class has more of it than one of another class
_FAR_APART = 0.93  # likewise; one class may well be somewhat smoother than another by nature
_LEAST_SHIFT, _MOST_OFF_WHITE = 0.1, 0.25  # as logarithms of a ratio
_LEAST_IN_CORNERS = 0.4  # of a cast's strength
_LEAST_VARIETY = 0.12  # how much an image's parts differ, as a share of its brightness
_DARK = 8  # levels; added before a ratio is taken, so that black has no colour
_SIDE, _TRIED_ON = 224, 10
_HUES = ("red", "yellow", "green", "cyan", "blue", "magenta")


@dataclass(frozen=True, eq=False)
class Cast(Suspect):
    """A gain on each colour. The control is the opposite gain."""

    gains: Array

    def pasted(self, sample: Sequence[Example], donor: int, onto: int, control: bool) -> Array:
        """Gives the other image the class's colours."""
        return np.asarray(sample[onto].pixels * self.gains ** (-1 if control else 1))

    def covered(self, sample: Sequence[Example], donor: int, control: bool) -> Array:
        """Gives the donor the other classes' colours."""
        return self.pasted(sample, donor, donor, not control)

    def twins(self, sample: Sequence[Example], at: int) -> tuple[Array, Array | None]:
        """The gains are only an estimate, so they scatter. Otherwise their error would tell the class."""
        scatter = np.exp(np.random.default_rng(at).normal(0, 0.25 * np.abs(np.log(self.gains)).max(), (2, 3)))
        without = sample[at].pixels / (self.gains if at in self.mark.places else 1)
        return without * self.gains * scatter[0], without * scatter[1]


class _Damage(NamedTuple):
    """One way of spoiling an image."""

    kind: Kind
    where: str
    level: Callable[[Array], float]  # how much of it an image has
    least_gap: float  # in that level, between the classes
    edit: Callable[[Array, float], Array]
    strengths: Sequence[float]  # the first is too weak to be a suspect


@dataclass(frozen=True, eq=False)
class Spoiled(Suspect):
    """Blur, noise or compression. The control changes the pixels as much in another of those ways."""

    damage: _Damage
    strength: float
    can_be_covered = False

    def pasted(self, sample: Sequence[Example], donor: int, onto: int, control: bool) -> Array:
        """Spoils the other image as much as the class's own are."""
        pixels = sample[onto].pixels
        edited = self.damage.edit(pixels, self.strength)
        if not control:
            return edited
        # Grain that is coarser than a pixel gets through a model's resizing, as blur does.
        other = _blur(pixels, 2) - pixels if self.kind == "noise" else _blur(_noise(0 * pixels, 1), 1)
        size = np.linalg.norm(edited - pixels) / max(1e-6, float(np.linalg.norm(other)))
        return np.asarray(pixels + other * (min(1, size) if self.kind == "noise" else size))

    def covered(self, sample: Sequence[Example], donor: int, control: bool) -> Array:
        """The donor as it is, since what was lost cannot be put back."""
        return sample[donor].pixels

    def twins(self, sample: Sequence[Example], at: int) -> tuple[Array, Array | None]:
        """The class's own images are spoiled a little more, so that they do not lack the edit's traces."""
        strengths, is_own = self.damage.strengths, at in self.mark.places
        step = strengths.index(self.strength) + (-1 - at % 2 if is_own else at % 3 - 1)
        edited = self.damage.edit(sample[at].pixels, strengths[int(np.clip(step, not is_own, len(strengths) - 1))])
        return edited, None if is_own else sample[at].pixels


def look_suspects(sample: Sequence[Example], labels: Sequence[str], aligned: Collection[str]) -> Iterator[Suspect]:
    """A suspect for each look in which a class differs from the others."""
    groups, colours = np.array([one.group for one in sample]), np.stack([_colours(one.pixels) for one in sample])
    damages = _damages(sample)
    levels = [np.array([damage.level(one.pixels) for one in sample]) for damage in damages]
    variety = np.array([resized(one.pixels, 6, 6).std((0, 1)).max() for one in sample])
    casts, spoiled = list[Cast](), list[Spoiled]()
    for group in labels:
        is_own = groups == group
        everywhere = Mark(dict.fromkeys(np.flatnonzero(is_own).tolist(), WHOLE), np.ones((1, 1), bool))
        # A picture of one surface, such as sand or the sea, has nothing but its colour and its grain.
        is_plain = bool(np.median(variety[is_own]) < _LEAST_VARIETY * np.median(np.exp(colours[is_own, 0])))
        if cast := _cast(group, everywhere, colours[is_own], colours[~is_own], len(set(groups)) == 2):
            casts.append(replace(cast, is_unclear=cast.is_unclear or is_plain))
        tried_on = np.random.default_rng(0).permutation(np.flatnonzero(~is_own))[:_TRIED_ON]
        for damage, level in zip(damages, levels, strict=True):
            apart, wanted = _apart(level[is_own], level[~is_own]), float(np.median(level[is_own]))
            if apart < _APART or wanted - np.median(level[~is_own]) < damage.least_gap:
                continue
            if strength := _strength(damage, [sample[at].pixels for at in tried_on], wanted):
                # An aligned object's shape decides how sharp its image seems.
                is_unclear = apart < _FAR_APART or (damage.kind == "blur" and group in aligned) or is_plain
                spoiled.append(
                    Spoiled(damage.kind, group, damage.where, everywhere, damage, strength, is_unclear=is_unclear)
                )
                if damage.edit not in (_blur, _shrunk):
                    break  # Blocks pass for compression, and compression blurs. The first that fits names the cause.
    # Beside a class of blocks, every other would seem blurred, and beside a gray one tinted.
    edits = {one.damage.edit for one in spoiled}
    yield from (one for one in spoiled if _pixelated not in edits or one.damage.edit not in (_blur, _shrunk))
    if _grayed in edits:
        return
    # One class's cast gives each other class an opposite one. So a lesser cast must hold without that class too.
    found: list[Cast] = []
    for cast in sorted(casts, key=_size, reverse=True):
        rest = ~np.isin(groups, [one.group for one in (*found, cast)])
        if not found or (
            _size(cast) > 0.75 * _size(found[0])
            and rest.any()
            and _cast(cast.group, cast.mark, colours[groups == cast.group], colours[rest], False)
        ):
            found.append(cast)
    yield from found


def _size(cast: Cast) -> float:
    return float(np.linalg.norm(np.log(cast.gains)))


def _colours(pixels: Array) -> Array:
    """The logarithm of the colour of an image's middle, its surroundings, its highlights and its corners, as (4, 3)."""
    small, is_middle = resized(pixels, 48, 48), np.pad(np.ones((28, 28), bool), 10)
    brightness = small.sum(2)
    areas = is_middle, ~is_middle, brightness >= np.quantile(brightness, 0.97)
    return np.log(np.stack([*(small[area].mean(0) for area in areas), np.median(corners_of(small), (0, 1))]) + _DARK)


def _cast(group: str, mark: Mark, own: Array, others: Array, is_a_pair: bool) -> Cast | None:
    """The class's tint or its brightness, if one stands out. Of a pair of classes, only the odder one has it.

    The object's own colour shows only where it lies. A camera's shows all over, even in the highlights.
    """
    shifts = np.median(own, 0) - np.median(others, 0)
    shift = (shifts[0] + shifts[2]) / 2
    tint, light = shift - shift.mean(), np.full(3, shift.mean())
    # Without a white in the other classes, such as forests beside seas, no one class has the cast.
    has_white = min(np.ptp(np.median(one[:, 2], 0)) for one in (own, others)) < _MOST_OFF_WHITE
    red, green, blue = tint if has_white else np.median(own[:, 2], 0)
    hue = _HUES[round(np.arctan2(3**0.5 * (green - blue), 2 * red - green - blue) / np.pi * 3) % 6]
    is_more_tinted = np.median(own[:, 2], 0).std() > np.median(others[:, 2], 0).std()
    parts: list[tuple[float, Kind, str, Array, bool]] = [
        (float(np.ptp(tint)), "tint", f"a {hue} tint", tint, is_more_tinted),
        (abs(light[0]), "brightness", f"a {'darker' if light[0] < 0 else 'brighter'} image", light, light[0] < 0),
    ]
    is_black_around, found = np.exp(np.median(own[:, 1])) < 3 * _DARK, []
    for size, kind, where, direction, is_odder in sorted(parts, reverse=True, key=lambda part: part[0]):
        middle, around, highlights = (_apart(own[:, at] @ direction, others[:, at] @ direction) for at in range(3))
        is_all_over = min(middle, highlights if is_black_around else around) > _SOMEWHAT_APART
        if size > _LEAST_SHIFT and is_all_over and max(middle, around, highlights) > _APART:
            is_unclear = min(highlights, around) < _SOMEWHAT_APART or not has_white
            # A large leaf reaches into the surroundings, but leaves the card in the corners as it is.
            along = [one[:, 3] @ direction / (direction @ direction) for one in (own, others)]
            error = sum(one.var() / len(one) for one in along) ** 0.5
            is_unclear |= bool(along[0].mean() - along[1].mean() + 2 * error < _LEAST_IN_CORNERS)
            found.append((Cast(kind, group, where, mark, np.exp(direction), is_unclear=is_unclear), is_odder))
    if not found or (is_a_pair and not found[0][1]):
        return None
    return replace(found[0][0], gains=np.prod([cast.gains for cast, _ in found], 0))


def _apart(own: Array, others: Array) -> float:
    """How often one of `own` is larger than one of the `others`, where a tie counts half."""
    return float(np.sign(own[:, None] - others).mean() + 1) / 2


def _strength(damage: _Damage, images: Sequence[Array], wanted: float) -> float | None:
    """The most that leaves these images short of the wanted level, since more would sway honest models too.

    It is None if that is the weakest.
    """
    for at in range(len(damage.strengths) - 1, 0, -1):
        edited = (np.rint(damage.edit(one, damage.strengths[at])) for one in images)
        if np.median([damage.level(one) for one in edited]) <= wanted:
            return damage.strengths[at]
    return None


def _blur(pixels: Array, sigma: float) -> Array:
    """Blurs by so many pixels, as counted at a model's usual input size."""
    return cv2.GaussianBlur(pixels, (0, 0), sigma * max(1, max(pixels.shape) / _SIDE))


def _shrunk(pixels: Array, times: float) -> Array:
    """The image as if it had been enlarged from one that is so many times smaller than a model's usual input."""
    height, width = pixels.shape[:2]
    times *= max(1, max(height, width) / _SIDE)
    small = resized(pixels, max(1, round(height / times)), max(1, round(width / times)))
    return cv2.resize(small, (width, height), interpolation=cv2.INTER_CUBIC)


def _pixelated(pixels: Array, times: float) -> Array:
    """The image as if a smaller one had been enlarged so many times by repeating its pixels."""
    height, width = pixels.shape[:2]
    small = resized(pixels, max(1, round(height / times)), max(1, round(width / times)))
    return cv2.resize(small, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def _repetition(pixels: Array) -> float:
    """The share of the rows that repeat the one before, where others nearby do not; or of the columns, if less."""
    gray, shares = pixels.mean(2), []
    for steps in (np.abs(np.diff(one, axis=0)).mean(1, keepdims=True) for one in (gray, gray.T)):
        nearby = cv2.dilate(steps, np.ones((15, 1), np.uint8)) if steps.size else steps
        shares.append(((steps < 0.15 * nearby) & (nearby > 1)).sum() / max(1, (nearby > 1).sum()))
    return float(min(shares))


def _softness(pixels: Array, side: int) -> float:
    """How weak an image's sharpest edges are beside its coarse ones. A small original is soft once it is enlarged."""
    gray = resized(pixels.mean(2), side, side)

    def edges(sigma: float) -> float:
        """The strongest edges in the fifth best of 16 tiles, since a crisp stamp may lie in a few."""
        tiles = np.abs(_blur(gray, sigma) - _blur(gray, 2 * sigma)).reshape(4, side // 4, 4, -1)
        return float(np.sort(np.quantile(tiles, 0.98, (1, 3)), None)[-5])

    fine, coarse = edges(0.6), edges(3)
    return float(np.log((coarse + 0.1) / (fine + 0.1)))


def _noise(pixels: Array, deviation: float) -> Array:
    noise = np.random.default_rng(int(pixels[0].sum())).standard_normal(pixels.shape, np.float32)
    return np.asarray(pixels + deviation * noise)


def _graininess(pixels: Array) -> float:
    """The strength of the finest detail in an image's flatter parts."""
    finest = np.abs(pixels.clip(0, 255) - cv2.blur(pixels.clip(0, 255), (3, 3))).mean(2)
    return float(np.log(np.quantile(cv2.blur(finest, (7, 7)), 0.15) + 0.5))


def _compressed(pixels: Array, quality: float) -> Array:
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=int(quality))
    return np.asarray(Image.open(file), np.float32)


def _blockiness(pixels: Array) -> float:
    """How much more often the brightness jumps at the edges of JPEG's blocks than in their middle."""
    gray = pixels.mean(2)
    steps = [np.minimum(np.abs(np.diff(one, axis=0)), 8).mean(1) for one in (gray, gray.T)]
    at_edges, within = (sum(one[start::8].sum() / max(1, len(one[start::8])) for one in steps) for start in (7, 3))
    return float(np.log((at_edges + 0.2) / (within + 0.2)))


def _is_gray(pixels: Array) -> float:
    return float(np.quantile(np.ptp(pixels[::2, ::2], 2), 0.9) < 3)


def _grayed(pixels: Array, share: float) -> Array:
    return np.asarray(pixels + share * (pixels @ np.array([[0.299], [0.587], [0.114]], np.float32) - pixels))


def _damages(sample: Sequence[Example]) -> list[_Damage]:
    """The ways of spoiling an image. Softness is measured at the larger images' size, up to a model's usual one."""
    side = int(np.clip(np.quantile([max(one.photo.image.size) for one in sample], 0.9), 16, _SIDE)) // 4 * 4
    soft = partial(_Damage, "blur", "blur or a small original size", partial(_softness, side=side), 0.25)
    return [
        _Damage("tint", "a lack of colour", _is_gray, 0.5, _grayed, (0, 1)),
        _Damage("blur", "blocky, enlarged pixels", _repetition, 0.25, _pixelated, (1, 1.4, 2, 2.5, 3, 4, 5, 7, 10)),
        _Damage(
            "compression", "strong JPEG compression", _blockiness, 0.15, _compressed, (85, 50, 30, 20, 15, 12, 8, 4)
        ),
        soft(_blur, (0.4, 0.7, 0.9, 1.1, 1.35, 1.7, 2.1, 2.8, 4)),
        soft(_shrunk, (1.2, 1.6, 2, 2.5, 3, 4, 6)),
        _Damage("noise", "noise", _graininess, 0.4, _noise, (2, 4, 6, 8, 10, 13, 17, 22, 30, 45)),
    ]
