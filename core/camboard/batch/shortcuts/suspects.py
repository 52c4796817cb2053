"""What a model may lean on, and how each such thing is pasted on another image or covered, with a control for both.

A donor is an image that has the suspect. Images go by their places in the sample, and pixels are (height, width, 3).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import cv2
import numpy as np

from camboard.batch.shortcuts.recurrence import Mark, cut_out, with_holes_filled
from camboard.batch.shortcuts.sample import LEAST_IMAGES, Example, with_pixels
from camboard.data.geometry import WHOLE, Frame, project, resized
from camboard.evidence.imputation import imputed
from camboard.util.arrays import Array

Kind = Literal[
    "mark", "concept", "corner", "border", "background", "tint", "brightness", "blur", "noise", "compression"
]
LOOKS = ("tint", "brightness", "blur", "noise", "compression")  # the kinds that lie over the whole image
CORNER, STRIP, BORDER = 0.22, 0.15, 0.08  # their sizes, as shares of the image's sides
_MOST_DEVIATION = 25  # in levels, of an opaque mark's pixels from image to image
_FILL_SIDE = 40  # pixels at which a hole is filled in, which keeps the filling smooth and quick


def in_words(kind: Kind, where: str) -> str:
    """A suspect in a few words, as in "a mark at the top left"."""
    return f"a mark {'in' if where == 'the middle' else 'at'} {where}" if kind == "mark" else where


@dataclass(frozen=True, eq=False)
class Suspect(ABC):
    """One thing that the images of a class have, and that a model may have learnt in place of the class."""

    kind: Kind
    group: str
    where: str  # in words, as in "the top left corner"
    mark: Mark  # its donors, and its place on each
    is_unclear: bool = field(default=False, kw_only=True)  # the pixels do not settle whether it is the object
    can_be_covered = True

    @property
    def what(self) -> str:
        """It in a few words."""
        return in_words(self.kind, self.where)

    @property
    def title(self) -> str:
        """The same, with its class."""
        return f"{self.what} for “{self.group}”"

    def stamp(self, sample: Sequence[Example]) -> Array:
        """A mark by itself at the size that it has, as (height, width, 4) with its opacity, from 0 to 255."""
        pixels, shape = cut_outs(self.mark, sample)
        steady = steady_part(pixels, shape)  # The rest is the scene around it, unless all of it varies.
        return np.dstack([np.median(pixels, 0), 255 * (steady if steady.any() else shape)])

    def area(self, donor: int, size: tuple[int, ...]) -> Array:
        """The pixels that it takes up on a donor, as booleans of this (height, width)."""
        return self._laid(self.mark.shape.astype(np.float32), donor, size) > 0.5

    @abstractmethod
    def pasted(self, sample: Sequence[Example], donor: int, onto: int, control: bool) -> Array:
        """An image of another class with the donor's suspect on it, or with as large a change that lacks it."""

    @abstractmethod
    def covered(self, sample: Sequence[Example], donor: int, control: bool) -> Array:
        """The donor without the suspect, or with as large a change elsewhere."""

    def twins(self, sample: Sequence[Example], at: int) -> tuple[Array, Array | None]:
        """An image with the suspect and without, edited alike whatever its class, so that no edit tells the class."""
        places, donor = self.mark.places, self._donor(at)
        if at not in places:
            sample = with_replaced(sample, at, self.pasted(sample, donor, at, False))
        without = replace(self, mark=Mark({at: places[donor], **places}, self.mark.shape)).covered(sample, at, False)
        return self.pasted(with_replaced(sample, at, without), donor, at, False), without

    def _donor(self, at: int) -> int:
        """Another image that has the suspect."""
        donors = [one for one in self.mark.places if one != at]
        return donors[at % len(donors)]

    def _laid(self, values: Array, donor: int, size: tuple[int, ...]) -> Array:
        return np.nan_to_num(project(values, self.mark.places[donor], (size[1], size[0])))


class Patch(Suspect):
    """Pixels that hide what is under them. The control takes as many from elsewhere in the donor."""

    def pasted(self, sample: Sequence[Example], donor: int, onto: int, control: bool) -> Array:
        """Copies the donor's pixels onto the other image, at the same place."""
        pixels = sample[onto].pixels
        source = resized(sample[donor].pixels, *pixels.shape[:2])
        area = self.area(donor, pixels.shape)
        if control:  # Parts of a border would come along, so it is covered first.
            source = _moved(filled(source, area), onto)
        return np.where(area[..., None], source, pixels)

    def covered(self, sample: Sequence[Example], donor: int, control: bool) -> Array:
        """Fills the patch in from its surroundings. The control fills in as large an area elsewhere."""
        pixels = sample[donor].pixels
        area = self.area(donor, pixels.shape)
        return filled(pixels, _moved(area, donor) if control else area)

    def twins(self, sample: Sequence[Example], at: int) -> tuple[Array, Array | None]:
        """Takes a margin too, since any rest of a mark would be learnt in its place."""
        if self.kind != "mark":
            return super().twins(sample, at)
        places = {one: place.around(Frame(-0.1, -0.1, 1.1, 1.1)) for one, place in self.mark.places.items()}
        return Suspect.twins(replace(self, mark=Mark(places, np.ones((1, 1), bool))), sample, at)


@dataclass(frozen=True, eq=False)
class Overlay(Suspect):
    """A mark that the scene shows through. Only the mark is moved, since the scene under it may be the object."""

    added: Array  # what it adds to an average scene, over its frame
    scene: Array  # that average scene
    opacity: Array  # from 0 to 1, (height, width)

    def pasted(self, sample: Sequence[Example], donor: int, onto: int, control: bool) -> Array:
        """Blends the mark into the other image. The control is texture from the donor, as strong as the mark."""
        pixels = sample[onto].pixels
        added, scene = (self._in_colour(values, donor, pixels.shape) for values in (self.added, self.scene))
        change = added - self._laid(self.opacity, donor, pixels.shape)[..., None] * (pixels - scene)
        if control:
            source = _moved(resized(sample[donor].pixels, *pixels.shape[:2]) - added, onto)
            texture = (source - cv2.GaussianBlur(source, (0, 0), 4)) * self.area(donor, pixels.shape)[..., None]
            change = texture * np.linalg.norm(change) / max(1.0, float(np.linalg.norm(texture)))
        return np.asarray(pixels + change)

    def covered(self, sample: Sequence[Example], donor: int, control: bool) -> Array:
        """Subtracts what the mark adds. The control subtracts the same at another place."""
        pixels = sample[donor].pixels
        added = self._in_colour(self.added, donor, pixels.shape)
        return np.asarray(pixels - (_moved(added, donor) if control else added))

    def stamp(self, sample: Sequence[Example]) -> Array:
        """Only the mark's own colours, without the scene. It is at least as opaque as it must be to have its effect."""
        room = np.where(self.added > 0, 255 - self.scene, self.scene)
        opacity = np.maximum(self.opacity, (np.abs(self.added) / np.maximum(room, 1)).max(2)).clip(0, 1)
        return np.dstack([self.scene + self.added / np.maximum(opacity, 0.01)[..., None], 255 * opacity])

    def _in_colour(self, values: Array, donor: int, size: tuple[int, ...]) -> Array:
        return np.stack([self._laid(values[..., colour], donor, size) for colour in range(3)], 2)


@dataclass(frozen=True, eq=False)
class Background(Suspect):
    """All that is outside an image's mask. It is swapped, and the control swaps it within the class."""

    def area(self, donor: int, size: tuple[int, ...]) -> Array:
        """The whole image, since its frame does not tell where the object is."""
        return np.ones(size[:2], bool)

    def pasted(self, sample: Sequence[Example], donor: int, onto: int, control: bool) -> Array:
        """Puts the other image's object on the donor's background, or as the control on one of its own class."""
        return _on_background(sample[onto], _neighbour(sample, onto, True) if control else sample[donor])

    def covered(self, sample: Sequence[Example], donor: int, control: bool) -> Array:
        """Puts the donor's object on a background of another class, or as the control on one of its own."""
        return _on_background(sample[donor], _neighbour(sample, donor, control))

    def twins(self, sample: Sequence[Example], at: int) -> tuple[Array, Array | None]:
        """The image's object on a background of the suspect's class, and on one of another."""
        is_own = sample[at].group == self.group
        return _on_background(
            sample[at], _neighbour(sample, at, True) if is_own else sample[self._donor(at)]
        ), _on_background(sample[at], _neighbour(sample, at, not is_own))


def cut_outs(mark: Mark, sample: Sequence[Example]) -> tuple[Array, Array]:
    """The mark's frame in each of its images, and its shape, all at the size that it has in the first."""
    first, place = next(iter(mark.places.items()))
    left, top, right, bottom = place.box(sample[first].photo.image.size)
    size = max(4, round(bottom - top)), max(4, round(right - left))
    pixels = np.stack([cut_out(sample[at].pixels, place, *size) for at, place in mark.places.items()])
    return pixels, resized(mark.shape, *size) > 0.5


def steady_part(pixels: Array, shape: Array) -> Array:
    """The part of a shape that has the same colours in most `cut_outs`. It is empty if that is only a little of it."""
    steady = shape & (np.median(np.abs(pixels - np.median(pixels, 0)).max(3), 0) < _MOST_DEVIATION)
    return with_holes_filled(steady) if steady.sum() > 0.3 * shape.sum() else np.zeros_like(shape)


def suspect_for(mark: Mark, group: str, sample: Sequence[Example]) -> Suspect:
    """A recurring mark as a suspect. How much its pixels vary from donor to donor shows whether it is opaque."""
    aligned, shape = cut_outs(mark, sample)
    mean, deviation = aligned.mean(0), aligned.std(0).mean(2)
    usual = filled(deviation[..., None].repeat(3, 2), shape)[..., 0]
    opacity = np.clip(1 - deviation / np.maximum(usual, 1), 0, 1) * shape
    is_small = shape.size < 0.1 * np.prod(sample[next(iter(mark.places))].photo.image.size)
    if shape.all() or (is_small and shape.any() and np.quantile(opacity[shape], 0.75) > 0.6):
        return Patch("mark", group, _place_in_words(mark), mark)
    scene = filled(mean, shape)
    return Overlay("mark", group, _place_in_words(mark), mark, mean - scene, scene, opacity)


def regions(group: str, sample: Sequence[Example], is_framed: bool) -> Iterator[Suspect]:
    """The suspects that every class has: its images' corners, edges and border, and with masks their background.

    The class itself may show in the same region of every image, as the weather does in the sky. Masks rule that
    out, and so does a frame that recurs.
    """
    own, everywhere = [at for at, one in enumerate(sample) if one.group == group], np.ones((1, 1), bool)
    width = round(100 * BORDER)
    ring = np.pad(np.zeros((100 - 2 * width,) * 2, bool), width, constant_values=True)
    parts: list[tuple[Kind, str, Frame, Array]] = [
        ("corner", f"the {row} {column} corner", Frame(left, top, left + CORNER, top + CORNER), everywhere)
        for top, row in ((0, "top"), (1 - CORNER, "bottom"))
        for left, column in ((0, "left"), (1 - CORNER, "right"))
    ]
    parts.append(("border", "the strip along the top", Frame(0, 0, 1, STRIP), everywhere))
    parts.append(("border", "the strip along the bottom", Frame(0, 1 - STRIP, 1, 1), everywhere))
    parts.append(("border", "the border", WHOLE, ring))
    for kind, where, place, shape in parts:
        donors = [at for at in own if not _holds_the_object(place, shape, sample[at].on_object)]
        if len(donors) >= LEAST_IMAGES:
            is_unclear = not (is_framed and shape is ring) and any(sample[at].on_object is None for at in donors)
            yield Patch(kind, group, where, Mark(dict.fromkeys(donors, place), shape), is_unclear=is_unclear)
    if len(masked := [at for at in own if has_background(sample[at])]) >= LEAST_IMAGES:
        yield Background("background", group, "the background", Mark(dict.fromkeys(masked, WHOLE), everywhere))


def _holds_the_object(place: Frame, shape: Array, mask: Array | None) -> bool:
    """Whether a mask shows so much of the object in this part of an image that pasting it would paste the object."""
    if mask is None:
        return False
    part = np.nan_to_num(project(shape.astype(np.float32), place, (mask.shape[1], mask.shape[0]))) > 0.5
    return bool((part & mask).sum() > 0.25 * min(part.sum(), mask.sum()))


def has_background(example: Example) -> bool:
    """Whether the image has a mask that shows an object, and leaves enough around it to be swapped."""
    return example.on_object is not None and 0 < example.on_object.mean() < 0.9


def filled(pixels: Array, hidden: Array) -> Array:
    """The pixels with the hidden ones filled in smoothly from those around them."""
    size = [min(side, _FILL_SIDE) for side in hidden.shape]
    seen = resized(~hidden, *size)
    if seen.max() < 0.1:
        return np.full_like(pixels, pixels.mean())
    small = resized(pixels * ~hidden[..., None], *size) / np.maximum(seen, 1e-3)[..., None]
    smooth = imputed(small.transpose(2, 0, 1), seen < 0.1, noise=0).transpose(1, 2, 0)
    return np.where(hidden[..., None], resized(smooth, *hidden.shape), pixels)


def with_replaced(sample: Sequence[Example], at: int, pixels: Array) -> list[Example]:
    """The sample with other pixels in one image."""
    return [*sample[:at], replace(sample[at], photo=with_pixels(sample[at], pixels)), *sample[at + 1 :]]


def _moved(values: Array, seed: int) -> Array:
    """The picture shifted by a quarter to three quarters of each side, with what falls off put back opposite."""
    shares = np.random.default_rng(seed).uniform(0.25, 0.75, 2)
    return np.roll(values, (shares * values.shape[:2]).astype(int), (0, 1))


def _neighbour(sample: Sequence[Example], at: int, same_class: bool) -> Example:
    """Another image with a background, of the same class or of another. It is the image itself if there is none."""
    fitting = [
        one
        for other, one in enumerate(sample)
        if other != at and has_background(one) and (one.group == sample[at].group) == same_class
    ]
    return fitting[at % len(fitting)] if fitting else sample[at]


def _on_background(example: Example, other: Example) -> Array:
    """One image's object on the background of another, whose own object is painted over."""
    assert example.on_object is not None
    assert other.on_object is not None
    size = example.pixels.shape[:2]
    behind = filled(resized(other.pixels, *size), resized(other.on_object, *size) > 0)
    return np.where(resized(example.on_object, *size)[..., None] > 0.5, example.pixels, behind)


def _place_in_words(mark: Mark) -> str:
    if mark.moves:
        return f"changing places along the {mark.runs_along}" if mark.runs_along else "changing places"
    coverage = mark.coverage
    middle = slice(len(coverage) // 3, -(len(coverage) // 3))
    if (
        coverage[middle, middle].mean() < coverage.mean() / 4
        and min(np.ptp(np.argwhere(coverage > 0.25 * coverage.max()), 0)) > len(coverage) / 2
    ):
        return "the edges"
    down, across = (np.median(np.argwhere(coverage > 0.25 * coverage.max()), 0) * 3 / len(coverage)).astype(int)
    return f"the {' '.join(filter(None, [('top', '', 'bottom')[down], ('left', '', 'right')[across]])) or 'middle'}"
