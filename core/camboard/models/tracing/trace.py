"""Traces a model: runs it on one input, and works out its layers and stages from what happened.

1. One pass is run with every module intercepted. That gives the tree of calls and the graph of operations.
2. Function calls that would add nothing as layers are dropped, and the remaining calls are named.
3. Each call gets a placement: the part of the input that it covers, and which way up.
4. Each output gets a layout: how to read it as feature maps. A call that has both is a layer.
5. The default layers are picked from those.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from camboard.data.geometry import WHOLE, Frame
from camboard.data.input_values import InputValues
from camboard.errors import LOG
from camboard.models.backends.base import Backend
from camboard.models.backends.graph import INPUT, CallSite
from camboard.models.backends.scorer import Pass, Scorer
from camboard.models.backends.wiring import Wiring
from camboard.models.randomness import generator_states, seeded
from camboard.models.tracing.calls import Call, CallTree, Spans, alias_names, call_names
from camboard.models.tracing.defaults import default_layers
from camboard.models.tracing.ends import check_boxes, check_padding, moves_at_random, output_part
from camboard.models.tracing.flow import DataFlow
from camboard.models.tracing.layout import Layout, Observe, find_layouts
from camboard.models.tracing.moves import PlacementSearch, map_orders
from camboard.models.tracing.origins import Conditions, Experiment, arriving, input_replaced
from camboard.models.tracing.placement import Placement
from camboard.models.tracing.spans import own_span, pooled_frames, with_spans
from camboard.models.tracing.stages import ends_early, inside_attention, pools_by_attention
from camboard.models.tracing.steps import ends_in_place, steps_to
from camboard.models.tracing.structure import Layer, ModelStructure, volume_model_refusal
from camboard.util.arrays import Array, relative_gap

SAME_OUTPUT = 1e-5  # two passes whose logits are closer than this, relatively, count as giving the same


def trace_model(backend: Backend, values: InputValues) -> ModelStructure:
    """Finds the model's layers and stages for inputs of the same form as `values`.

    The model runs in eval mode, under the backend's present wiring. One without a layer that can be laid over the image
    is known by its scores alone.
    """
    try:
        before = generator_states()
        root, traced, wiring = _trace_with_gradients(backend, values)
        draws = traced.draws or generator_states() != before
        with backend.wired(replace(wiring, form=traced.form)):
            flow = DataFlow(traced.graph, traced.source, traced.end)
            structure, first = _structure(backend, values, root, traced, flow), _first_layer(root, flow)
            if structure.only_scores:
                return structure
            return replace(structure, moves_at_random=moves_at_random(backend, values, first, draws))
    except Exception as error:
        if any(backend.kind(module).lower() == "conv3d" for module in backend.modules.values()):
            raise volume_model_refusal() from error
        raise


def of_scores(scorer: Scorer, values: InputValues) -> ModelStructure:
    """The structure of a model that shows nothing but its output."""
    with scorer.running(as_given=False):
        form = scorer.run(values.batch()).form
    shape = values.tensor.shape
    layer = Layer("input", INPUT, "input", Layout(shape, (shape[1], shape[2]), "first"), WHOLE)
    return ModelStructure((layer,), (layer.name,), form, only_scores=True)


def _trace_with_gradients(backend: Backend, values: InputValues) -> tuple[Call, Pass, Wiring]:
    """Traces one pass. If the model's own `no_grad` cuts the output off from the input, gradients are kept on.

    A `no_grad` around only a part is left as it is, since the model was trained with the gradients that it gives.
    """
    wiring = replace(backend.wiring, form=None, forced=False)
    with backend.wired(wiring):
        try:
            root, traced = _trace(backend, values, input_in_graph=True)
        except RuntimeError:  # such as a `forward` that hands its input to NumPy, or has an inference_mode
            root, traced = None, None
    if traced is None or not DataFlow(traced.graph, traced.source, traced.end).order:
        with suppress(RuntimeError), backend.wired(replace(wiring, forced=True)):
            forced_root, forced = _trace(backend, values, input_in_graph=True)
            if DataFlow(forced.graph, forced.source, forced.end).order:
                return forced_root, forced, backend.wiring
    if root is None or traced is None:
        with backend.wired(wiring):
            root, traced = _trace(backend, values, input_in_graph=False)
    return root, traced, wiring


def _structure(backend: Backend, values: InputValues, root: Call, traced: Pass, flow: DataFlow) -> ModelStructure:
    _keep_needed_operations(root, flow, {call.value for call in root.descendants() if not call.operation})
    calls = root.descendants()
    names = call_names(calls)

    frozen = backend.freezes and _repeats(backend, values, traced.logits, frozen=True)
    is_random = functools.cache(lambda: not frozen and not _repeats(backend, values, traced.logits))

    @contextmanager
    def conditions() -> Iterator[None]:
        # A random model needs a seed to show what a change alone does. Others need not wait for the generators.
        seed, no_graph = seeded(0) if is_random() else nullcontext(), backend.frozen() if frozen else nullcontext()
        with seed, backend.running(as_given=False), no_graph:
            yield

    search = _search(backend, conditions, root, traced)
    placements, experiment = search.run(values), search.experiment
    # An attention matrix can have a feature map's shape by chance, and so can what is made of one vector.
    distrusted = {call.site for call in inside_attention(root) if "Conv" not in call.kind}
    distrusted |= search.unproven | {site for site, step in search.steps.items() if step.placeless}
    layouts: dict[CallSite, Layout] = {}
    for placement in dict.fromkeys(one for one in placements.values() if one.can_be_drawn):
        shapes = {call.site: call.shape for call in calls if call.shape and placements[call.site] == placement}
        picture, observe = _seen_from(placement, experiment, values)
        layouts |= find_layouts(shapes, distrusted, traced.resolutions, backend.channels_at, picture, observe)
    # A map of outputs is trained to fill the input, whatever was dropped on the way.
    pooled = {} if traced.form.kind == "map" else pooled_frames(calls, search.steps, traced.graph)
    layers = [
        _layer(
            call, names[site], layouts[site], placements[site], search.spans[site], pooled.get(site), backend.aliases
        )
        for call in calls
        if (site := call.site) in layouts
    ]
    if not layers:
        return of_scores(backend, values)
    flat = tuple(sorted(set(backend.modules) - {layer.site[0] for layer in layers}))
    # Where the model ends on the photo, a part that has left it is a detour, and no stage.
    on_course = [layer for layer in layers if layers[-1].seen_at or not layer.seen_at]
    stages, parallel = default_layers(root, on_course, traced, flow)
    deepest = next(layer.layout for layer in layers if layer.name == stages[-1])
    pools = pools_by_attention(root) and len(deepest.shape) == 2 and not deepest.extra_tokens
    last, part = _last_layers(calls, traced, flow), None
    last = _uncalled_heads(backend, calls, traced, last) or last
    if traced.form.kind == "map" and not ends_in_place(traced):
        with conditions():
            part = output_part(backend, values, layers[-1])
    if traced.form.kind == "boxes":
        check_boxes(backend, values)
        check_padding(backend, values)
    in_use = (call.site[0] for call in calls if call.is_weighted_layer and flow.carries(call.node))
    return ModelStructure(
        tuple(layers),
        stages,
        traced.form,
        parallel,
        flat,
        backend.wiring.forced,
        frozen,
        pools,
        backend.is_quantised,
        last,
        tuple(name for name in in_use if name not in last)[-2:],
        ends_in_place(traced),
        traced.decides or values.has_other_inputs,
        search.may_move,
        output_part=part,
        kept_in_training=traced.kept_in_training,
        ends_early=traced.form.kind != "boxes" and ends_early(root, layers[-1]),
    )


def _last_layers(calls: Sequence[Call], traced: Pass, flow: DataFlow) -> tuple[str, ...]:
    """The modules with weights that the logits are made from directly."""
    weighted = [call for call in calls if call.is_weighted_layer]
    if not flow.order:
        return ()
    # A Keras layer may include its softmax, and then has the logits inside it.
    if holding := [call for call in weighted if not flow.carries(call.node) and _has_inside(call, traced)]:
        return (holding[0].site[0],)
    last = flow.last_of({call.node for call in weighted})
    return tuple(call.site[0] for call in weighted if call.node in last)


def _uncalled_heads(backend: Backend, calls: Sequence[Call], traced: Pass, last: Sequence[str]) -> tuple[str, ...]:
    """The modules that lend their matrix without being called, as in a cosine head, if `last` gives no logits."""
    width, called = traced.form.width, {call.site[0] for call in calls}
    widths = [call.shape[0 if len(call.shape) == 3 else -1] for call in calls if call.site[0] in last and call.shape]
    if traced.form.kind != "vector" or width in widths:
        return ()
    idle = (
        name for name, module in backend.modules.items() if name not in called and backend.has_weight_matrix(module)
    )
    return tuple(
        name for name in idle if any(one.ndim == 2 and len(one) == width for one in backend.weights(name).values())
    )


def _has_inside(call: Call, traced: Pass) -> bool:
    return traced.end != call.taken and traced.end in traced.graph.ancestors(call.node, [call.taken])


def _search(backend: Backend, conditions: Conditions, root: Call, traced: Pass) -> PlacementSearch:
    """The search for the placements of a traced pass."""
    calls = root.descendants()
    weighted = {call.site for call in calls if call.is_weighted_layer}
    orders = map_orders(calls, traced.resolutions, backend.usual_order)
    steps = steps_to(calls, orders.keys() & weighted, traced, {call.site for call in inside_attention(root)})
    return PlacementSearch(Experiment(backend, conditions, weighted, traced.decides), calls, steps, orders)


def _first_layer(root: Call, flow: DataFlow) -> CallSite | None:
    """The first call with weights that the image goes through."""
    return next((call.site for call in root.descendants() if call.is_weighted_layer and flow.carries(call.taken)), None)


def may_move(backend: Backend, values: InputValues) -> bool:
    """Whether this input meets, before some feature maps, an operation that may move it. That takes only one pass."""
    root, traced, _ = _trace_with_gradients(backend, values)
    return _search(backend, nullcontext, root, traced).may_move


def _seen_from(placement: Placement, experiment: Experiment, values: InputValues) -> tuple[Array, Observe]:
    """The picture that the calls of this placement lie over, and a way to run the model with another in its place."""
    backend, start = experiment.backend, placement.start

    def observe(changed: Array, sites: Sequence[CallSite]) -> dict[CallSite, Array]:
        if not start and placement != Placement():
            return {}  # they have moved and reach no kernel, so there is no picture to change
        with experiment.conditions(), input_replaced(backend, *start, changed) if start else nullcontext():
            return backend.run_watching(values.batch(None if start else changed[None]), sites, handles=False)[0]

    if not start:
        return values.tensor, observe
    with experiment.conditions():
        return arriving(backend, values, *start), observe


def _repeats(backend: Backend, values: InputValues, logits: Array, frozen: bool = False) -> bool:
    """Whether another pass, with the weights frozen if asked, gives these logits again."""
    try:
        with backend.running(as_given=False), backend.frozen() if frozen else nullcontext():
            return relative_gap(backend.run(values.batch()).logits, logits) < SAME_OUTPUT
    except Exception:  # such as a `forward` that puts a hook on a tensor
        LOG.info("A second pass failed while the model was traced.", exc_info=True)
        return False


def _layer(
    call: Call,
    name: str,
    layout: Layout,
    placement: Placement,
    spans: Spans,
    pooled: Frame | None,
    aliases: dict[str, list[str]],
) -> Layer:
    layout = replace(layout, orientation=placement.orientation, batch_first=call.batch_first)
    window, seen_at = (placement.window, None) if placement.window else (WHOLE, placement.start)
    # After a flip or a measured crop, it is not known at which edge the poolings dropped their rows.
    pooled = pooled if pooled and placement == Placement() else WHOLE
    window = with_spans(window, (spans[1], spans[0]) if placement.orientation.transposed else spans, pooled)
    return Layer(name, call.site, call.kind, layout, window, alias_names(call, name, aliases), seen_at)


def _trace(backend: Backend, values: InputValues, input_in_graph: bool) -> tuple[Call, Pass]:
    """Runs one pass with every module and known function intercepted, and gives the root of its calls and the pass."""
    tree = CallTree()
    numbers: dict[Hashable, int] = {}
    alive = []  # keeps every tensor, because a freed tensor's id would be given to another

    def number(tensor: Any) -> int:
        alive.append(tensor)
        return numbers.setdefault(backend.identity(tensor), len(numbers))

    def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        module, taken = backend.modules.get(site[0]), backend.tensors((args, kwargs))
        kind = "function" if module is None else backend.kind(module)
        has_weight_matrix = module is not None and backend.has_weight_matrix(module)
        reads = set(map(number, taken))
        tree.enter(entered := Call(site, kind, has_weight_matrix, reads, backend.node(taken[0]) if taken else None))
        output = call(*args, **kwargs)
        if given := backend.tensors(output):
            tree.leave(number(given[0]), backend.node(given[0]), tuple(given[0].shape))
            if taken and (has_weight_matrix or "Pool" in kind):
                entered.span = own_span(module, tuple(taken[0].shape), tuple(given[0].shape), backend.channels_at)
        else:
            tree.leave(-1, None, ())
        return output

    with (
        backend.running(as_given=False),
        backend.input_in_graph() if input_in_graph else nullcontext(),
        backend.intercept(handler, [*backend.modules, *backend.operations]),
    ):
        return tree.root, backend.run(values.batch())


def _keep_needed_operations(call: Call, flow: DataFlow, module_values: set[int]) -> None:
    """Removes from the tree, in place, the function calls that are not worth offering as layers.

    A function call stays if it follows a module, ends a chain of functions, gives a value that no module gives, and
    lies on every path to the logits. The ReLU after a residual addition is the usual case.
    """
    children, after_module = [], False
    for at, child in enumerate(call.children):
        _keep_needed_operations(child, flow, module_values)
        if not child.operation:
            children.append(child)
            after_module = True
            continue
        goes_on = any(later.operation and child.value in later.reads for later in call.children[at + 1 : at + 2])
        needed = after_module and not goes_on and child.value not in module_values and flow.is_cut(child.node)
        if needed and flow.order:  # without a graph, every node passes for a cut
            children.append(child)
    call.children = children
