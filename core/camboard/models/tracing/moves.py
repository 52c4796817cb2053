"""Finds out how each call's feature maps lie over the input.

A model may crop, pad, flip or warp the image anywhere in its `forward`. A heatmap that was simply stretched over the
input would then point at the wrong place. A call lies as the kernels before it do (`steps.py`), unless an experiment
shows that it reads from other places (`origins.py`). After each such move the experiment is run again for what follows.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np

from camboard.data.geometry import WHOLE, Frame, InsetFrame
from camboard.data.input_values import InputValues, Order
from camboard.models.backends.graph import INPUT, CallSite, Resolution
from camboard.models.tracing.calls import Call
from camboard.models.tracing.origins import Experiment, Origins, Places
from camboard.models.tracing.placement import Placement, is_close, is_explained, is_mostly_at, read_placement, spacing
from camboard.models.tracing.spans import spans_of
from camboard.models.tracing.steps import Step
from camboard.util.arrays import Array

_NOWHERE = Placement(None)  # as for a call that joins branches which lie differently
_FAR_AWAY = Frame(2, 2, 3, 3)  # to start from, so that a window is fitted however near it is to the inherited one


def map_orders(calls: Sequence[Call], resolutions: Collection[Resolution], usual: Order) -> dict[CallSite, Order]:
    """The axis order of each output that may be feature maps. A weighted layer's needs a convolution's resolution."""
    orders: dict[CallSite, Order] = {}
    for call in (call for call in calls if call.shape and len(call.shape) == 3):
        # A Linear layer works on the last axis, which settles it for a cube.
        expected: Order = "channels last" if call.kind == "Linear" else usual
        both: list[Order] = [expected, "channels first", "channels last"]
        fitting = [order for order in both if _resolution(call, order) in resolutions]
        order = next(iter(fitting), expected)
        if min(_resolution(call, order)) > 1 and (fitting or not call.is_weighted_layer):
            orders[call.site] = order
    return orders


class PlacementSearch:
    """Finds the placement of each of one pass's calls. `orders` is from `map_orders`."""

    def __init__(
        self,
        experiment: Experiment,
        calls: Sequence[Call],
        steps: Mapping[CallSite, Step],
        orders: Mapping[CallSite, Order],
    ) -> None:
        self.experiment, self._calls, self.steps, self._orders = experiment, calls, steps, orders
        kernels = (site for site in orders if site in experiment.weighted)
        self._rank = {site: at for at, site in enumerate([INPUT, *kernels])}  # so it also tells which calls are kernels
        self._sizes = {call.site: _resolution(call, orders[call.site]) for call in calls if call.site in orders}
        self._own_spans = {call.site: call.span for call in calls}
        self.spans = spans_of(calls, steps)
        self._placed = {INPUT: Placement()}
        self.unproven: set[CallSite] = set()  # calls other than kernels that read from all over, or were misread

    @property
    def may_move(self) -> bool:
        """Whether an operation that may move the image comes before some feature maps."""
        return any(self.steps[site].may_move for site in self._orders)

    def run(self, values: InputValues) -> dict[CallSite, Placement]:
        """The placements for this input."""
        self._sizes[INPUT] = values.tensor.shape[1], values.tensor.shape[2]
        placed, measured, waiting = self._placed, dict[CallSite, Placement](), list(self._orders)
        while True:
            for call in self._calls:
                placed[call.site] = measured.get(call.site) or placed[self._sources(call.site)[-1]]
            if not (doubtful := list(filter(self._is_in_doubt, waiting))):
                break
            origins = self._origins(values, doubtful)
            for site in doubtful:
                measured[site] = self._measured(site, origins.get(site))
                if site in self._rank:
                    responded = site in origins and not origins[site].is_sparse
                    measured[site] = self._settled(site, measured[site], responded, values)
                    if not measured[site].window and self._trims_a_padding(site):
                        measured[site] = placed[site]
                if site in self._rank and measured[site] is not placed[site]:
                    break  # the calls after this kernel were measured under a wrong belief
            waiting = waiting[waiting.index(site) + 1 :]
        unmeasured = (call.site for call in self._calls if call.site not in measured)
        return placed | {site: _NOWHERE for site in unmeasured if self._is_a_join(site)}

    def _sources(self, site: CallSite) -> list[CallSite]:
        """The kernels that a call is made from, in order.

        Attention is left out where it joins others: one that is mixed, or the first to read a warped picture.
        """
        sources = sorted(self.steps[site].sources, key=self._rank.__getitem__)
        unwarped = (one for one in sources if self._placed[one] != Placement(None, start=self._start(one)))
        return [one for one in unwarped if not self._placed[one].is_mixed] or sources

    def _start(self, site: CallSite) -> tuple[CallSite, Order] | None:
        return (site, self._orders[site]) if site in self._rank and site != INPUT else None

    def _is_a_join(self, site: CallSite) -> bool:
        return len({replace(self._placed[source], start=None) for source in self._sources(site)}) > 1

    def _is_in_doubt(self, site: CallSite) -> bool:
        if len({self.spans[source] for source in self._sources(site)}) > 1 and not self._is_a_join(site):
            return False  # a skip connection is cropped to the size of an unpadded branch, as in the original U-Net
        # Joining maps side by side is the same operation as joining their channels, but changes their proportions.
        (height, width), (rows, columns) = self._sizes[site], self._sizes[self._sources(site)[-1]]
        is_reshaped = self.steps[site].direct and not 0.7 < height * columns / (width * rows) < 1.4
        return self.steps[site].may_move or self.steps[site].padded or is_reshaped or self._is_a_join(site)

    def _trims_a_padding(self, site: CallSite) -> bool:
        """Whether a kernel only trims a padding. That warps nothing, though in a small map it can look so."""
        step = self.steps[site]
        return step.padded and not step.may_move and not self._is_a_join(site) and max(self._own_spans[site]) < 1

    def _is_attention(self, site: CallSite) -> bool:
        """Whether the call reads an attention's result, which lies where its queries do. Its matrix would be larger."""
        return self.steps[site].attends and all(np.less_equal(self._sizes[site], self._sizes[self._sources(site)[-1]]))

    def _places(self) -> dict[CallSite, Places]:
        return {site: self._placed[site].places for site in self._rank}

    def _origins(self, values: InputValues, sites: Sequence[CallSite], coarse: bool = False) -> dict[CallSite, Origins]:
        return self.experiment.origins(values, self._places(), self._orders, set(sites), coarse)

    def _cell(self, site: CallSite, origins: Origins) -> Array:
        """The distance between neighbouring positions, across and down, in the call or its coarsest source."""
        grids = [(site, origins.weight.shape), *((source, self._sizes[source]) for source in self._sources(site))]
        return np.asarray(np.max([spacing(self._placed[at].places(*size)) for at, size in grids], 0))

    def _measured(self, site: CallSite, origins: Origins | None) -> Placement:
        """The placement that the origins show. It is the very one of an earlier kernel if it lies as that does."""
        inherited, is_join = self._placed[site], self._is_a_join(site)
        if self.steps[site].steered and not is_join:
            return Placement(None, start=self._start(site))
        if origins is None or (inherited.window is None and inherited.warp is None):
            return _NOWHERE if is_join else inherited
        cell = self._cell(site, origins)
        if is_join and (origins.distance(origins.places) > cell).any():
            return _NOWHERE
        found = read_placement(origins, inherited, cell, self._start(site))
        if found.warp is not None and self.steps[site].padded and inherited.window and origins.middle().weight.any():
            # A padding that repeats or reflects the image leaves the middle in place, on a window that is larger.
            padded = read_placement(origins.middle(), Placement(_FAR_AWAY), cell, self._start(site))
            if padded.window and _clipped(padded.window, inherited.window) == inherited.window:
                found = padded
        if found.is_mixed and site not in self._rank:
            self.unproven.add(site)
        if found.is_mixed and (site not in self._rank or inherited.window is None or self._is_attention(site)):
            return inherited
        if found is not inherited and found.window and site in self._rank:
            cell = np.maximum(cell, spacing(inherited.places(*self._sizes[site])))
            if _clipped(found.window, inherited.window or WHOLE) != found.window:  # the kernel may use up the padding
                trimmed = InsetFrame(**asdict(found.window), spans=self._own_spans[site]).grid
                found = inherited if is_close(inherited, replace(found, window=trimmed), cell) else found
        earlier = inherited, *map(self._placed.__getitem__, self._rank)
        return next((one for one in earlier if is_close(one, found, cell)), found)

    def _settled(self, site: CallSite, found: Placement, responded: bool, values: InputValues) -> Placement:
        """A kernel's placement after larger changes, where faint ones were lost in rounding or showed no place."""
        inherited, step = self._placed[site], self.steps[site]
        if found.is_mixed and step.attends:
            return replace(found, start=None)
        is_silent = found is inherited and found.window and not responded and step.direct and not step.attends
        is_unclear = found.is_mixed or is_silent
        is_warped = found is not inherited and found.warp is not None  # rounding can look like that too
        # Large changes may make a model that decides take another way, on which the image does stay.
        is_warped &= not (self.experiment.decides and step.may_move)
        if (is_unclear or is_warped) and self.experiment.stays(values, self._places(), self._orders, site):
            return inherited
        if not is_unclear:
            return found if found is inherited else self._confirmed(site, found, values, coarse=False)
        if INPUT in step.sources:
            origins = self._origins(values, [site], coarse=True).get(site)
            if origins and not origins.is_sparse and (found := self._measured(site, origins)).window:
                return found if found is inherited else self._confirmed(site, found, values, coarse=True)
        return Placement(None, start=self._start(site), is_mixed=True)

    def _confirmed(self, site: CallSite, found: Placement, values: InputValues, coarse: bool) -> Placement:
        """Tries a new placement on another image, in which a crop that the model chooses for itself lies elsewhere."""
        if found.start != self._start(site) or (found.window is None and found.warp is None):
            return found
        # One shift may take all that the model responds to out of a crop.
        tried = (self._origins(_shifted(values, way), [site], coarse).get(site) for way in (1, -1))
        again = next(filter(None, tried), None)
        if again and found.window and self.steps[site].padded and again.middle().weight.any():
            again = again.middle()
        is_fixed = again and (is_explained if found.window else is_mostly_at)(again, found, self._cell(site, again))
        return found if is_fixed else Placement(None, start=found.start)


def _clipped(window: Frame, outer: Frame) -> Frame:
    return Frame(
        max(window.left, outer.left),
        max(window.top, outer.top),
        min(window.right, outer.right),
        min(window.bottom, outer.bottom),
    )


def _resolution(call: Call, order: Order) -> Resolution:
    assert call.shape
    return (call.shape[1], call.shape[2]) if order == "channels first" else (call.shape[0], call.shape[1])


def _shifted(values: InputValues, way: int) -> InputValues:
    """The same image with its content elsewhere, so that the model responds to it as strongly."""
    height, width = values.tensor.shape[1:]
    return values.with_tensor(np.roll(values.tensor, (way * height // 3, way * width // 3), (1, 2)))
