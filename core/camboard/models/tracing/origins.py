"""Measures which place in the input each position of a tensor reads from.

The model runs four times. In the last three, every layer with weights hands on its output of the first, so that a
change reaches no further than the next such layer. Feature maps are nudged on the way: by faint noise, by that noise
times each position's place across the input, and by it times the place down. So small a change has a proportional
effect, and the ratio of the effects at a later position is the place that it reads from.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from camboard.data.input_values import InputValues, Order, channels_first
from camboard.models.backends.base import Backend
from camboard.models.backends.graph import INPUT, CallSite
from camboard.util.arrays import Array

# As shares of each value. The noise must tip hardly any ReLU, and yet outweigh the rounding.
_NUDGE, _NUDGE_IN_HALF_PRECISION = 1e-4, 0.05
_FINE_GRAIN, _GRAIN, _COARSE_GRAIN, _COARSE_NUDGE = 0.002, 0.15, 0.7, 0.15  # as shares of the input's range
_FEW_POSITIONS, _LEAST_RESPONDING = 36, 0.3
_LARGE_CHANGE, _LEAST_INSIDE = 2, 0.9  # twice a value can turn its sign; the share of the effect that must stay
_SQUARES = np.array([[1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 1, 0], [1, 0, 0, 0]])  # unlike any flip or turn of itself

# Gives, for a height and a width, the place of each position as (2, height, width): across and down, in input shares.
Places = Callable[[int, int], Array]
Conditions = Callable[[], AbstractContextManager[object]]


class _Done(BaseException):
    """Ends a pass early. It is no `Exception`, which Keras would wrap."""


@dataclass(frozen=True)
class Origins:
    """What the experiment showed of one tensor, summed over its channels. Places count from the input's centre."""

    weight: Array  # (height, width): the squared effect of the plain noise
    product: Array  # (2, height, width): that effect times the effect of the noise that was weighted by place
    square: Array  # (2, height, width): the square of the latter

    @classmethod
    def of(cls, effects: Array) -> "Origins | None":
        """Sums up the three nudges' effects, (3, channels, height, width). It gives None if there are none."""
        products = np.einsum("chw,achw->ahw", effects[0], effects).astype(np.float64)
        squares = np.einsum("achw,achw->ahw", effects[1:], effects[1:])
        if not np.isfinite(products).all() or not products[0].any():
            return None
        # Without a cap, the few positions that respond most would decide alone.
        cap = 1 / np.maximum(products[0], np.median(products[0][products[0] > 0]))
        return cls(cap * products[0], cap * products[1:], cap * squares)

    @property
    def is_sparse(self) -> bool:
        """Whether too few positions respond to say much."""
        return bool(np.mean(self.weight > 0) < _LEAST_RESPONDING)

    @property
    def places(self) -> Array:
        """The mean place that each position reads from, (2, height, width). One that reads nothing gets the centre."""
        return np.asarray(self.product / np.maximum(self.weight, 1e-300) + 0.5)

    def middle(self) -> "Origins":
        """The same, with only the positions in the middle half of each axis."""
        rows, columns = (np.abs((np.arange(side) + 0.5) / side - 0.5) <= 0.25 for side in self.weight.shape)
        kept = np.outer(rows, columns)
        return Origins(self.weight * kept, self.product * kept, self.square * kept)

    def warp(self) -> Array:
        """As `places`, but a position that reads nothing gets the place of the nearest that does."""
        from scipy.ndimage import distance_transform_edt

        rows, columns = distance_transform_edt(self.weight == 0, return_distances=False, return_indices=True)
        return np.asarray(self.places[:, rows, columns])

    def distance(self, places: Array) -> Array:
        """How far, across and down, what the positions read lies from these places, as a root mean square."""
        centred = places - 0.5
        squares = (self.square - 2 * centred * self.product + centred**2 * self.weight).sum((1, 2))
        return np.asarray(np.sqrt(np.maximum(squares, 0) / self.weight.sum()))


@dataclass
class _Pass:
    """What one pass of the experiment showed."""

    measured: dict[CallSite, Array] = field(default_factory=dict)  # each wanted call's output, or a kernel's input
    outputs: dict[CallSite, Array] = field(default_factory=dict)  # of weighted layers, as they made them
    is_half: bool = False  # whether any of it ran in half precision


@dataclass(frozen=True)
class _Noise:
    """How a nudge differs from the usual one, which is a faint share of each value."""

    is_coarse: bool = False  # the input's own nudge is large enough to get through rounding
    is_large: bool = False  # it can turn any value's sign, and reaches the positions that are zero too
    is_dense: bool = False  # each kernel's output is first made random, so that no ReLU blocks a whole area


# Runs the model again, with the noise weighted by this function of the positions' places.
_Nudged = Callable[[Callable[[Array], Array]], _Pass]


@dataclass(frozen=True)
class Experiment:
    """Runs one model with changes at its layers. `conditions` is entered around each pass."""

    backend: Backend
    conditions: Conditions
    weighted: Collection[CallSite]  # the calls of layers that have weights and call nothing else
    decides: bool = False  # see `Pass.decides`

    def origins(
        self,
        values: InputValues,
        places: Mapping[CallSite, Places],
        orders: Mapping[CallSite, Order],
        wanted: Collection[CallSite],
        coarse: bool = False,
    ) -> dict[CallSite, Origins]:
        """The origins of each wanted call's output, or of a kernel's input, if that responds at all.

        `places` says how `INPUT` and each kernel's output are believed to lie. A `coarse` nudge of the input gets
        through rounding.
        """
        found = self._origins(*self._nudger(values, places, orders, wanted, _Noise(coarse)), orders)
        # A ReLU may pass the nudge only on a small object, which is too little to fit a line through.
        # Random values in its place would make a model that decides take another way.
        if not self.decides and (sparse := {site for site, one in found.items() if one.is_sparse}):
            found |= self._origins(*self._nudger(values, places, orders, sparse, _Noise(coarse, is_dense=True)), orders)
        return found

    @staticmethod
    def _origins(base: _Pass, nudged: _Nudged, orders: Mapping[CallSite, Order]) -> dict[CallSite, Origins]:
        plain, across, down = map(
            nudged, (lambda at: np.ones(at.shape[1:]), lambda at: at[0] - 0.5, lambda at: at[1] - 0.5)
        )
        found = {}
        for site, before in base.measured.items():
            after = [one.measured.get(site, np.empty(0)) for one in (plain, across, down)]
            if before.ndim != 4 or any(one.shape != before.shape for one in after):
                continue
            if origins := Origins.of(np.stack([channels_first((one - before)[0], orders[site]) for one in after])):
                found[site] = origins
        return found

    def stays(
        self, values: InputValues, places: Mapping[CallSite, Places], orders: Mapping[CallSite, Order], site: CallSite
    ) -> bool:
        """Whether a kernel's input changes only in the squares where its sources get a large change.

        This needs no proportional effect, so it sees through a threshold or a sign. It cannot tell what a move was.
        """

        def in_squares(at: Array) -> Array:
            columns, rows = np.clip(at * len(_SQUARES), 0, len(_SQUARES) - 1).astype(int)
            return np.asarray(_SQUARES[rows, columns])

        base, nudged = self._nudger(values, places, orders, {site}, _Noise(is_coarse=True, is_large=True))
        before, after = (one.measured.get(site, np.empty(0)) for one in (base, nudged(in_squares)))
        if before.ndim != 4 or before.shape != after.shape:
            return False
        effect = np.nan_to_num(np.square(channels_first((after - before)[0], orders[site])).sum(0))
        return bool((effect * in_squares(places[site](*effect.shape))).sum() > _LEAST_INSIDE * effect.sum())

    def _nudger(
        self,
        values: InputValues,
        places: Mapping[CallSite, Places],
        orders: Mapping[CallSite, Order],
        wanted: Collection[CallSite],
        kind: _Noise,
    ) -> tuple[_Pass, _Nudged]:
        """The first pass, and a way to run it again with this kind of noise."""
        is_float = values.tensor.dtype.kind == "f"
        start, input_nudge = _start_and_nudge(values, kind.is_coarse or not is_float, self.decides)
        input_nudge *= _LARGE_CHANGE / _COARSE_NUDGE if kind.is_large else 1
        base, limits = self._run(start, wanted, None), (start.tensor.min(), start.tensor.max())
        generator = np.random.default_rng(int(values.digest[:8], 16) if kind.is_dense else 0)
        if kind.is_dense:
            held = base.outputs | {
                site: _filled(output, orders[site], generator)
                for site, output in base.outputs.items()
                if site in places
            }
            base = replace(self._run(start, wanted, held), outputs=held)
        share = _NUDGE_IN_HALF_PRECISION if base.is_half else _NUDGE
        nudgeable = {site: output for site, output in base.outputs.items() if site in places}
        nudgeable[INPUT], noises = start.tensor[None], {}

        def maps_of(site: CallSite, array: Array) -> Array:
            return channels_first(array[0], orders.get(site, "channels first"))

        for site, array in nudgeable.items():
            size = _LARGE_CHANGE * np.abs(array).max() if kind.is_large else share * array
            size = input_nudge if site == INPUT and input_nudge else size
            noises[site], maps = (2 * generator.random(array.shape, np.float32) - 1) * size, maps_of(site, array)
            if maps[0].size > _FEW_POSITIONS:  # A model may scale by the extremes, which would spread their nudge.
                is_extreme = (maps == maps.max((1, 2), keepdims=True)) | (maps == maps.min((1, 2), keepdims=True))
                maps_of(site, noises[site])[is_extreme] = 0

        def nudged(weigh: Callable[[Array], Array]) -> _Pass:
            changed = {site: noise.copy() for site, noise in noises.items()}
            for site, noise in changed.items():
                maps = maps_of(site, noise)
                maps *= weigh(places[site](*maps.shape[1:]))
                noise += nudgeable[site]
            given = (
                (changed[INPUT] if is_float else np.rint(changed[INPUT]))[0].clip(*limits).astype(start.tensor.dtype)
            )
            return self._run(start.with_tensor(given), wanted, base.outputs | changed)

        return base, nudged

    def _run(self, values: InputValues, wanted: Collection[CallSite], held: Mapping[CallSite, Array] | None) -> _Pass:
        """One pass up to the last wanted call, in which each weighted layer hands on its `held` output."""
        backend, record = self.backend, _Pass()

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            output = call(*args, **kwargs)
            if not (tensors := backend.tensors(output)):
                return output
            record.is_half |= "16" in str(tensors[0].dtype)
            if site in self.weighted and held is None:
                record.outputs[site] = backend.to_numpy(tensors[0])
            if site in wanted:
                record.measured[site] = backend.to_numpy(
                    (backend.tensors((args, kwargs)) if site in self.weighted else tensors)[0]
                )
                if len(record.measured) == len(wanted):
                    raise _Done
            if held and site in held and held[site].shape == tuple(tensors[0].shape):
                return _with_values(backend, output, held[site])
            return output

        names = {name for name, _ in (*wanted, *self.weighted)}
        with suppress(_Done), self.conditions(), backend.intercept(handler, names):
            backend.run(values.batch())
        return record


def _filled(output: Array, order: Order, generator: np.random.Generator) -> Array:
    """Random values in place of a kernel's output, between the extremes of each of its channels."""
    axes = (2, 3) if order == "channels first" else (1, 2)
    low, span = output.min(axes, keepdims=True), np.ptp(output, axes, keepdims=True)
    return np.asarray(low + span * generator.random(output.shape, np.float32))


def _start_and_nudge(values: InputValues, coarse: bool, decides: bool) -> tuple[InputValues, float]:
    """The input to start from, and the size of a coarse nudge. All stays in its range, since a model may take a root.

    It is mixed with noise, as a flat part would tie every maximum. For a coarse nudge it is squeezed to leave room.
    A model that `decides` must decide as for the image itself, so its black stays black and the rest nearly as it is.
    """
    tensor = values.tensor
    low = float(tensor.min())
    span = float(tensor.max()) - low or (1 if tensor.dtype.kind == "f" else 255 - low)
    grain = _COARSE_GRAIN if coarse else _GRAIN
    shares, noise = (tensor - low) / (span or 1), np.random.default_rng(1).random(tensor.shape)
    shares = shares * (1 - _FINE_GRAIN * noise) if decides and not coarse else (1 - grain) * shares + grain * noise
    if coarse:
        shares = _COARSE_NUDGE + shares * (1 - 2 * _COARSE_NUDGE)
        shares[:, 0, 0], shares[:, -1, -1] = 0, 1
    return values.with_tensor((low + shares * span).astype(tensor.dtype)), _COARSE_NUDGE * span * coarse


def _with_values(backend: Backend, value: Any, array: Array) -> Any:
    """A call's arguments or output with these values in its main tensor. It is watched, as a `forward` may hook it."""
    return backend.with_main_tensor(value, lambda own: backend.watch(backend.like(array, own))[0])


def arriving(backend: Backend, values: InputValues, site: CallSite, order: Order = "channels first") -> Array:
    """Inside `running`: what reaches this call. Feature maps that it takes in this order get their channels first."""
    found = []

    def handler(at: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if at != site:
            return call(*args, **kwargs)
        found.append(backend.to_numpy(backend.tensors((args, kwargs))[0])[0])
        raise _Done

    with suppress(_Done), backend.intercept(handler, [site[0]]):
        backend.run(values.batch())
    return channels_first(found[0], order)


def input_replaced(backend: Backend, site: CallSite, order: Order, maps: Array) -> AbstractContextManager[None]:
    """Around one pass: gives the call these (channels, height, width) values in place of its input."""
    array = np.ascontiguousarray(InputValues(maps, order).batch().arranged)

    def handler(at: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if at == site:
            args, kwargs = _with_values(backend, (args, kwargs), array)
        return call(*args, **kwargs)

    return backend.intercept(handler, [site[0]])
