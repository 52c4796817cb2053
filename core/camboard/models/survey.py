"""One traced pass -> a model's spatial layers and its stages."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from camboard.arrays import Array
from camboard.errors import InputError
from camboard.geometry import WHOLE, Frame, recover_frame
from camboard.models.layers import Call, CallTree, Site, Survey, make_layers, site_names
from camboard.models.layout import find_layouts
from camboard.models.randomness import seeded
from camboard.models.runner import Pass, Runner, as_planes
from camboard.models.stages import find_stages


def survey_model(runner: Runner, planes: Array) -> Survey:
    root, traced = _trace(runner, planes)
    calls = root.descendants()
    names = site_names(call.site for call in calls)
    sites = {name: site for site, name in names.items()}

    def observe(changed: Array, wanted: Sequence[str]) -> dict[str, Array]:
        with seeded(0), runner.session(as_given=False):
            outputs, _, _ = watch_sites(runner, changed[None], [sites[name] for name in wanted], handles=False)
        return {names[site]: output for site, output in outputs.items()}

    shapes = {names[call.site]: call.shape for call in calls if call.shape}
    layers = make_layers(calls, find_layouts(shapes, traced.grids, runner.channels_at, planes, observe), runner.aliases)
    if not layers:
        raise InputError("No layer of this model has an output that is laid out over the image.")
    flat = set(runner.modules) - {layer.site[0] for layer in layers}
    classes = max(2, traced.logits.shape[1])
    first = next((call for call in calls if call.learns), None)
    window = _window(runner, planes, first.site) if first and not first.full_size else WHOLE
    stages = find_stages(root, layers)
    return Survey(tuple(layers), stages, tuple(sorted(flat)), classes, traced.squash == "unknown", window)


def watch_sites(
    runner: Runner, batch: Array, sites: Sequence[Site], handles: bool = True
) -> tuple[dict[Site, Array], dict[Site, Any], Pass]:
    """Runs the model. Gives each site's output, a handle on its gradient, and the pass."""
    outputs: dict[Site, Array] = {}
    watched: dict[Site, Any] = {}
    wanted = set(sites)

    def handler(site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def keep(tensor: Any) -> Any:
            outputs[site] = runner.to_numpy(tensor)
            if handles:
                tensor, watched[site] = runner.watch(tensor)
            return tensor

        output = call(*args, **kwargs)
        return runner.with_first(output, keep) if site in wanted and runner.tensors(output) else output

    with runner.intercept(handler, {module for module, _ in sites}):
        return outputs, watched, runner.run(batch)


class _Arrived(BaseException):
    """Ends a pass early. Not an Exception, which Keras would wrap."""


def _window(runner: Runner, planes: Array, first_kernel: Site) -> Frame:
    """What is left of the input when it reaches the first kernel. Keras' RandomCrop, for one, still crops."""

    def stop(site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise _Arrived(runner.to_numpy(runner.tensors((args, kwargs))[0])[0])

    def arriving(image: Image.Image) -> Array:
        gray = np.broadcast_to(np.asarray(image.convert("L")), planes.shape)
        try:
            with runner.session(as_given=False), runner.intercept(stop, [first_kernel[0]]):
                runner.run((planes.min() + gray * (float(np.ptp(planes)) or 1.0) / 255).astype(planes.dtype)[None])
        except _Arrived as arrived:
            if arrived.args[0].ndim == 3:
                return as_planes(arrived.args[0], "chw" if runner.channels_at == "first" else "hwc")
        return gray

    flat = Image.new("RGB", (planes.shape[2], planes.shape[1]), "gray")
    frame = recover_frame(arriving, flat, arriving(flat)) or WHOLE
    # Padding is not counted: the convolution that follows uses it up.
    return Frame(max(0, frame.left), max(0, frame.top), min(1, frame.right), min(1, frame.bottom))


def _trace(runner: Runner, planes: Array) -> tuple[Call, Pass]:
    tree = CallTree()
    numbers: dict[Hashable, int] = {}
    alive = []  # a freed tensor's id would be given to another

    def number(tensor: Any) -> int:
        alive.append(tensor)
        return numbers.setdefault(runner.identity(tensor), len(numbers))

    def handler(site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        module = runner.modules[site[0]]
        taken = runner.tensors((args, kwargs))
        full_size = any(planes.shape[1:] in (tuple(t.shape[1:3]), tuple(t.shape[2:])) for t in taken)
        tree.enter(Call(site, runner.kind(module), runner.learns(module), set(map(number, taken)), full_size))
        output = call(*args, **kwargs)
        main = runner.tensors(output)[:1]
        tree.leave(*((number(main[0]), tuple(main[0].shape)) if main else (-1, None)))
        return output

    with runner.session(as_given=False), runner.intercept(handler):
        return tree.root, runner.run(planes[None])
