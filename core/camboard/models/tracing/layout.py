"""How a layer's output is arranged in space, found by disturbing parts of the input and seeing what responds.

A shape alone cannot tell: 1 + 4 + 4 tokens make a square, and 96 × 96 × 96 may be channels first or last.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from camboard.data.geometry import resized
from camboard.models.backends.graph import Resolution
from camboard.util.arrays import Array

_MOST_EXTRA_TOKENS = 32
_LEAST_FIT = 0.35
# Two scatterings of squares on a 7 × 7 board, unlike any shift, mirror image or transpose of themselves.
_SQUARES = (((0, 1), (2, 5), (3, 2), (5, 6), (6, 3)), ((0, 4), (1, 6), (2, 0), (4, 4), (6, 1)))


@dataclass(frozen=True)
class Orientation:
    """What brings a grid upright, in this order."""

    transposed: bool = False
    upside_down: bool = False
    mirrored: bool = False


UPRIGHT = Orientation()


def upright(maps: Array, orientation: Orientation) -> Array:
    maps = maps.swapaxes(-1, -2) if orientation.transposed else maps
    return maps[..., :: -1 if orientation.upside_down else 1, :: -1 if orientation.mirrored else 1]


@dataclass(frozen=True)
class Layout:
    """`shape` is one image's output. It holds a `grid` of cells, after `skip` tokens that stand for no place."""

    shape: tuple[int, ...]
    resolution: Resolution
    channels_at: Literal["first", "last"]
    skip: int = 0
    orientation: Orientation = UPRIGHT
    batch_first: bool = True

    @property
    def channels(self) -> int:
        return self.shape[0 if self.channels_at == "first" else -1]

    @property
    def extra_tokens(self) -> int:
        return int(np.prod(self.shape)) // self.channels - self.resolution[0] * self.resolution[1]

    def rows(self, outputs: Array) -> Array:
        """A batch's output as (batch, *shape), or back again."""
        return outputs if self.batch_first else outputs.swapaxes(0, 1)

    def maps(self, outputs: Array) -> Array:
        """(batch, *shape) -> (batch, channels, height, width). A view: writing to it changes `outputs`."""
        maps = outputs if self.channels_at == "first" else np.moveaxis(outputs, -1, 1)
        if len(self.shape) == 2:
            cells = maps[:, :, self.skip : self.skip + self.resolution[0] * self.resolution[1]]
            maps = cells.reshape(*maps.shape[:2], *self.resolution)
        return upright(maps, self.orientation)


def find_layouts(
    shapes: dict[str, tuple[int, ...]],
    distrusted: Collection[str],
    resolutions: Collection[Resolution],
    usual: Literal["first", "last"],
    input_tensor: Array,
    observe: Callable[[Array, Sequence[str]], dict[str, Array]],
) -> dict[str, Layout]:
    """The layout of every output that has one.

    `shapes` are in call order; `distrusted` ones always face the experiment; `grids` are those that convolutions and
    pooling produced, with channels at the `usual` end; `observe` gives the named outputs for an input.
    """
    options = {name: _candidates(shape, resolutions, input_tensor.shape[1:]) for name, shape in shapes.items()}
    # A grid that a convolution made needs no experiment, so a plain CNN is surveyed in one pass.
    known = {
        name: [o for o in found if len(o.shape) == 3 and o.resolution in resolutions] for name, found in options.items()
    }
    known |= {name: [] for name in distrusted}
    layouts = {name: found[0] for name, found in known.items() if len(found) == 1}
    doubtful = [name for name, found in options.items() if found and name not in layouts]
    responses = _responses(input_tensor, {name: shapes[name] for name in doubtful}, observe) if doubtful else {}
    for name in doubtful:
        # Tokens keep their grid from layer to layer. Among few cells, another would sometimes fit by chance.
        usual_places = {
            (o.resolution, o.skip) for o in layouts.values() if len(o.shape) == 2 and _akin(o, shapes[name])
        }
        allowed = [option for option in options[name] if (option.resolution, option.skip) in usual_places] or options[
            name
        ]
        fits = {option: _fit(option, responses[name]) for option in allowed} if name in responses else {}
        best = max(fits, key=fits.__getitem__, default=None)
        if best and fits[best] >= _LEAST_FIT:
            layouts[name] = best
    confirmed = dict(layouts)
    names = list(shapes)
    for name in (name for name in doubtful if name not in confirmed):
        # Attention mixes places, so its output may not respond locally. It lies as its neighbours do, if both agree.
        at = names.index(name)
        before = next(
            (confirmed[n] for n in names[at::-1] if n in confirmed and _akin(confirmed[n], shapes[name])), None
        )
        after = next((confirmed[n] for n in names[at:] if n in confirmed and _akin(confirmed[n], shapes[name])), None)
        if before and after and (before.resolution, before.skip) == (after.resolution, after.skip):
            layouts[name] = Layout(shapes[name], before.resolution, before.channels_at, before.skip)
        elif plain := [option for option in known[name] if option.channels_at == usual]:
            layouts[name] = plain[0]
    return {name: layouts[name] for name in names if name in layouts}


def _akin(layout: Layout, shape: tuple[int, ...]) -> bool:
    return layout.shape[1:] == shape[1:] if layout.channels_at == "first" else layout.shape[:-1] == shape[:-1]


def _candidates(
    shape: tuple[int, ...], resolutions: Collection[Resolution], input_size: tuple[int, ...]
) -> list[Layout]:
    height, width = input_size
    strided = {(height // stride, width // stride) for stride in range(1, min(height, width) + 1)}
    halved = {(-(-rows // 2**n), -(-columns // 2**n)) for rows, columns in resolutions for n in range(5)}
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
        if 0 <= extra <= _MOST_EXTRA_TOKENS:
            found += [
                Layout(shape, resolution, "last", skip) for skip in sorted({extra, min(1, extra), 0}, reverse=True)
            ]
    return found


def _masks() -> Array:
    masks = np.zeros((2, 7, 7), np.float32)
    for mask, squares in zip(masks, _SQUARES, strict=True):
        mask[tuple(zip(*squares, strict=True))] = 1
    return masks.repeat(32, 1).repeat(32, 2)


def _responses(
    input_tensor: Array, shapes: dict[str, tuple[int, ...]], observe: Callable[[Array, Sequence[str]], dict[str, Array]]
) -> dict[str, Array]:
    """Per output, its squared change under each of the two disturbances, along each axis that could be channels."""
    generator, names = np.random.default_rng(0), list(shapes)
    spread = float(input_tensor.std()) or 1.0
    # Noise, not the photo: the answer is a fact about the model, and a flat photo would hide it.
    start = input_tensor.mean() + spread * generator.standard_normal(input_tensor.shape)
    base = observe(start.astype(input_tensor.dtype), names)
    changes: dict[str, list[Array]] = {name: [] for name in base}
    for mask in _masks():
        nudge = 0.3 * spread * generator.standard_normal(input_tensor.shape) * resized(mask, *input_tensor.shape[1:])
        for name, output in observe((start + nudge).astype(input_tensor.dtype), names).items():
            if name in base and output.size == base[name].size == np.prod(shapes[name]):
                squared = np.square(output - base[name]).reshape(shapes[name])
                changes[name].append(np.concatenate([squared.sum(0).ravel(), squared.sum(-1).ravel()]))
    return {name: np.stack(pair) for name, pair in changes.items() if len(pair) == 2}


def _fit(layout: Layout, responses: Array) -> float:
    """How well the response, read in this layout, follows the disturbance. A ratio cancels each cell's own scale."""
    cells = int(np.prod(layout.shape)) // layout.channels
    per_cell = responses[:, :cells] if layout.channels_at == "first" else responses[:, -cells:]
    first, second = per_cell[:, layout.skip : layout.skip + layout.resolution[0] * layout.resolution[1]]
    contrast = (first - second) / (first + second + 1e-30)
    expected = resized(np.subtract(*_masks()), *layout.resolution).ravel()
    if not np.isfinite(contrast).all() or np.ptp(contrast) == 0 or np.ptp(expected) == 0:
        return 0.0
    # Among few cells, a fair correlation comes by chance.
    return float(np.corrcoef(contrast, expected)[0, 1]) - (0.5 + 0.1 * layout.extra_tokens) / np.sqrt(len(expected))
