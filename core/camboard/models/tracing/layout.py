"""Works out how a layer's output is arranged over the image, so that it can be read as (channels, height, width).

A shape alone cannot tell. An output of 96 × 96 × 96 may have its channels first or last, and nine tokens may be 3 × 3
patches, or a class token, four registers and 2 × 2 patches. So every arrangement that suits the shape is a candidate,
and an experiment chooses among them: the input is disturbed in a few known squares, and the right candidate is the one
in which the output changes in those same places.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Literal

import numpy as np

from camboard.data.geometry import Frame, resized
from camboard.models.backends.graph import CallSite, Resolution
from camboard.util.arrays import Array

_MOST_EXTRA_TOKENS = 32
_MOST_QUERIES = 128  # extra tokens where one convolution settles the patches; YOLOS has 101
_MOST_HALVINGS = 4  # how often a model may halve a convolution's resolution by other means, such as merging patches
_LEAST_FIT = 0.35  # a candidate whose `_fit` is lower is not believed
# A correlation over n positions is about 1 / sqrt(n) by chance, so few positions need several trials.
_BEYOND_CHANCE, _MOST_TRIALS = 4, 24
_DISTURBANCE = 0.3  # the strength of the added noise, as a share of the input's standard deviation
_BOARD_SIDE, _SQUARE_PIXELS = 7, 32
# Two scatterings of squares on a 7 × 7 board, unlike any shift, mirror image or transpose of themselves.
_SQUARES = (((0, 1), (2, 5), (3, 2), (5, 6), (6, 3)), ((0, 4), (1, 6), (2, 0), (4, 4), (6, 1)))

# Runs the model with this picture, and gives the outputs of these calls.
Observe = Callable[[Array, Sequence[CallSite]], dict[CallSite, Array]]


@dataclass(frozen=True)
class Orientation:
    """The steps that turn a feature map the same way up as the model's input. They apply in this order."""

    transposed: bool = False
    upside_down: bool = False
    mirrored: bool = False

    @property
    def frame(self) -> Frame:
        """A whole picture that runs backwards along each axis that is flipped."""
        return Frame(*map(float, (self.mirrored, self.upside_down, not self.mirrored, not self.upside_down)))


UPRIGHT = Orientation()


def upright(maps: Array, orientation: Orientation) -> Array:
    """A view of (..., height, width) maps with the orientation's steps applied."""
    maps = maps.swapaxes(-1, -2) if orientation.transposed else maps
    row_step = -1 if orientation.upside_down else 1
    column_step = -1 if orientation.mirrored else 1
    return maps[..., ::row_step, ::column_step]


@dataclass(frozen=True)
class Layout:
    """How to read one layer's output as feature maps.

    The output is either an image with its channels at one end, or a sequence of tokens. In a sequence the patches run
    row by row. Before or after them there may be extra tokens, such as a class token, which stand for no place in the
    image.
    """

    shape: tuple[int, ...]  # of one image's output: three axes for an image, two for tokens
    resolution: Resolution  # as the output stores it, before it is turned upright
    channels_at: Literal["first", "last"]
    skip: int = 0  # how many extra tokens come before the patches
    orientation: Orientation = UPRIGHT
    batch_first: bool = True  # False if the batch is the output's second axis

    @property
    def channels(self) -> int:
        """The number of feature maps."""
        return self.shape[0 if self.channels_at == "first" else -1]

    @property
    def extra_tokens(self) -> int:
        """How many tokens, before and after the patches together, stand for no place in the image."""
        return int(np.prod(self.shape)) // self.channels - self.resolution[0] * self.resolution[1]

    def channel_part(self, index: int) -> tuple[slice | None, ...]:
        """The part of each of an output's axes that one channel's feature map takes. None marks the batch axis."""
        patches = slice(self.skip, self.skip + self.resolution[0] * self.resolution[1])
        part: list[slice | None] = [patches] if len(self.shape) == 2 else [slice(None), slice(None)]
        part.insert(0 if self.channels_at == "first" else len(part), slice(index, index + 1))
        part.insert(0 if self.batch_first else 1, None)
        return tuple(part)

    def rows(self, outputs: Array) -> Array:
        """Puts the batch axis of an output first, giving (batch, *shape). Applied again, it puts the axis back."""
        return outputs if self.batch_first else outputs.swapaxes(0, 1)

    def maps(self, outputs: Array) -> Array:
        """Reads (batch, *shape) outputs as upright feature maps, (batch, channels, height, width).

        The result is a view, so writing to it changes `outputs`.
        """
        maps = outputs if self.channels_at == "first" else np.moveaxis(outputs, -1, 1)
        if len(self.shape) == 2:
            patches = maps[:, :, self.skip : self.skip + self.resolution[0] * self.resolution[1]]
            maps = patches.reshape(*maps.shape[:2], *self.resolution)
        return upright(maps, self.orientation)


def find_layouts(
    shapes: dict[CallSite, tuple[int, ...]],
    distrusted: Collection[CallSite],
    resolutions: Collection[Resolution],
    usual: Literal["first", "last"],
    input_tensor: Array,
    observe: Observe,
) -> dict[CallSite, Layout]:
    """Finds the layout of each call's output. Those that cannot be laid over the image are left out.

    `shapes` gives each output's shape for one image, in call order. `resolutions` are those that convolutions and
    pooling produced. An output with one of them is accepted without the experiment, unless it is `distrusted`. `usual`
    is the end at which the framework normally puts channels, and `input_tensor` is the picture that they lie over.
    """
    by_shape = {shape: _candidates(shape, resolutions, input_tensor.shape[1:], usual) for shape in set(shapes.values())}
    options = {name: by_shape[shape] for name, shape in shapes.items()}

    # A resolution that a convolution made needs no experiment, so a plain CNN costs no further pass here.
    known = {
        name: [o for o in found if len(o.shape) == 3 and o.resolution in resolutions] for name, found in options.items()
    }
    known |= {name: [] for name in distrusted}
    layouts = {name: found[0] for name, found in known.items() if len(found) == 1}

    # The experiment decides the others.
    doubtful = [name for name, found in options.items() if found and name not in layouts]
    trial = _trials(input_tensor, {name: shapes[name] for name in doubtful}, observe)
    for name in doubtful:
        # Tokens keep their arrangement from layer to layer. Among few positions, another would sometimes fit by chance.
        similar = [one for one in layouts.values() if len(one.shape) == 2 and _same_positions(one, shapes[name])]
        established = {(other.resolution, other.skip) for other in similar}
        consistent = [option for option in options[name] if (option.resolution, option.skip) in established]
        allowed = consistent or options[name]
        fits = {option: _fit(option, trial(0)[name], 0) for option in allowed} if name in trial(0) else {}
        best = max(fits, key=lambda option: fits[option] - _chance_margin(option), default=None)
        if best and fits[best] - _chance_margin(best) >= _LEAST_FIT:
            later = (_fit(best, trial(at)[name], at) if name in trial(at) else 0 for at in range(1, _MOST_TRIALS))
            if consistent or best in known[name] or _is_beyond_chance(best, fits[best], later):
                layouts[name] = best

    # Attention mixes positions, so its output may not respond locally. It lies as its neighbours do, if both agree.
    confirmed = dict(layouts)
    names = list(shapes)
    for name in (name for name in doubtful if name not in confirmed):
        at = names.index(name)
        alike = {other: layout for other, layout in confirmed.items() if _same_positions(layout, shapes[name])}
        before = next((alike[other] for other in names[at::-1] if other in alike), None)
        after = next((alike[other] for other in names[at:] if other in alike), None)
        if before and after and (before.resolution, before.skip) == (after.resolution, after.skip):
            layouts[name] = Layout(shapes[name], before.resolution, before.channels_at, before.skip)
        elif plain := [option for option in known[name] if option.channels_at == usual]:
            layouts[name] = plain[0]
    return {name: layouts[name] for name in names if name in layouts}


def _same_positions(layout: Layout, shape: tuple[int, ...]) -> bool:
    """Whether an output of this shape has the layout's shape, apart from the number of channels."""
    return layout.shape[1:] == shape[1:] if layout.channels_at == "first" else layout.shape[:-1] == shape[:-1]


def _candidates(
    shape: tuple[int, ...],
    resolutions: Collection[Resolution],
    input_size: tuple[int, ...],
    usual: Literal["first", "last"],
) -> list[Layout]:
    """Every layout that suits the shape, and whose resolution the model could have made from this input size."""
    if len(shape) == 2 and resolutions and all(rows == 1 for rows, _ in resolutions):
        # A model with only 1-D convolutions has strips, along the image's rows or its columns, and never a grid.
        length = shape[1 if usual == "first" else 0]
        return [Layout(shape, (1, length), usual), Layout(shape, (length, 1), usual)] if length > 1 else []
    height, width = input_size
    strided = {(height // stride, width // stride) for stride in range(1, min(height, width) + 1)}
    factors = [2**halvings for halvings in range(_MOST_HALVINGS + 1)]
    halved = {(ceil(rows / factor), ceil(columns / factor)) for rows, columns in resolutions for factor in factors}
    possible = sorted(
        resolution
        for resolution in strided | halved
        if min(resolution) > 1 or (resolution in resolutions and max(resolution) > 1)
    )
    if len(shape) == 3:
        both = [Layout(shape, (shape[1], shape[2]), "first"), Layout(shape, (shape[0], shape[1]), "last")]
        return [layout for layout in both if layout.resolution in possible]
    if len(shape) != 2:
        return []
    found = [Layout(shape, resolution, "first") for resolution in possible if resolution[0] * resolution[1] == shape[1]]
    for resolution in possible:
        extra = shape[0] - resolution[0] * resolution[1]
        if 0 <= extra <= (_MOST_QUERIES if resolution in resolutions and len(resolutions) == 1 else _MOST_EXTRA_TOKENS):
            # Before the patches come all of the extra tokens, or only the class token, or none.
            skips = sorted({extra, min(1, extra), 0}, reverse=True)
            found += [Layout(shape, resolution, "last", skip) for skip in skips]
    return found


def _masks(trial: int) -> Array:
    """The two patterns of squares in which a trial disturbs the input, as (2, 224, 224) zeros and ones."""
    masks = np.zeros((2, _BOARD_SIDE, _BOARD_SIDE), np.float32)
    for mask, squares in zip(masks, _SQUARES, strict=True):
        mask[tuple(zip(*squares, strict=True))] = 1
    if trial:
        masks = np.random.default_rng(trial).permutation(masks.reshape(2, -1), axis=1).reshape(masks.shape)
    return masks.repeat(_SQUARE_PIXELS, 1).repeat(_SQUARE_PIXELS, 2)


@functools.lru_cache(64)
def _expected_contrast(resolution: Resolution, trial: int) -> Array:
    return resized(np.subtract(*_masks(trial)), *resolution).ravel()


def _trials(
    input_tensor: Array, shapes: dict[CallSite, tuple[int, ...]], observe: Observe
) -> Callable[[int], dict[CallSite, Array]]:
    """A function that runs the trial of a given number, once, and gives how much each output's positions changed.

    Each result has a row for each of two disturbances. It is not yet known which axis is the channels, so a row
    contains the squared change summed over the first axis, followed by the same summed over the last.
    """
    generator, names = np.random.default_rng(0), list(shapes)
    spread = float(input_tensor.std()) or 1.0

    @functools.cache
    def undisturbed() -> tuple[Array, dict[CallSite, Array]]:
        # It is noise and not the photo: the answer is a fact about the model, and a flat photo would hide it.
        start = input_tensor.mean() + spread * generator.standard_normal(input_tensor.shape)
        return start, observe(start.astype(input_tensor.dtype), names)

    @functools.cache
    def trial(number: int) -> dict[CallSite, Array]:
        start, base = undisturbed()
        changes: dict[CallSite, list[Array]] = {name: [] for name in base}
        for mask in _masks(number):
            noise = _DISTURBANCE * spread * generator.standard_normal(input_tensor.shape)
            nudge = noise * resized(mask, *input_tensor.shape[1:])
            for name, output in observe((start + nudge).astype(input_tensor.dtype), names).items():
                if name in base and output.size == base[name].size == np.prod(shapes[name]):
                    squared = np.square(output - base[name]).reshape(shapes[name])
                    changes[name].append(np.concatenate([squared.sum(0).ravel(), squared.sum(-1).ravel()]))
        return {name: np.stack(pair) for name, pair in changes.items() if len(pair) == 2}

    return trial


def _fit(layout: Layout, responses: Array, trial: int) -> float:
    """How well the responses, read in this layout, follow the trial's disturbances, as a correlation."""
    positions = int(np.prod(layout.shape)) // layout.channels
    per_position = responses[:, :positions] if layout.channels_at == "first" else responses[:, -positions:]
    first, second = per_position[:, layout.skip : layout.skip + layout.resolution[0] * layout.resolution[1]]
    # Some positions respond more strongly to anything. A ratio cancels each position's own scale.
    contrast = (first - second) / (first + second + 1e-30)
    expected = _expected_contrast(layout.resolution, trial)
    if not np.isfinite(contrast).all() or np.ptp(contrast) == 0 or np.ptp(expected) == 0:
        return 0.0
    return float(np.corrcoef(contrast, expected)[0, 1])


def _chance_margin(layout: Layout) -> float:
    """What a fit must have to spare. That is more among few positions, and for a layout that leaves out more tokens."""
    doubtful = layout.extra_tokens if layout.extra_tokens <= _MOST_EXTRA_TOKENS else 0  # More are settled already.
    return float((0.5 + 0.1 * doubtful) / np.sqrt(np.prod(layout.resolution)))


def _is_beyond_chance(layout: Layout, first: float, later: Iterable[float]) -> bool:
    """Whether the mean fit of the trials stays high until chance cannot explain it. Only so many of them are run."""
    for count, total in enumerate(itertools.accumulate(later, initial=first), 1):
        if total / count < _LEAST_FIT:
            return False
        if total / count * np.sqrt(count * (np.prod(layout.resolution) - 1)) >= _BEYOND_CHANCE:
            return True
    return False
