"""`Backend`: the few things that PyTorch and Keras do differently, behind one interface.

Most of what camboard does to a model is built on `Backend.intercept`, which puts a handler in the place of each module
call. A handler can look at the call's arguments and output, change them, or skip the call. So tracing, capturing and
the experiments are each written once for both frameworks.
"""

import functools
import threading
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from camboard.data.input_values import InputBatch
from camboard.errors import InputError
from camboard.models.advice import Advice
from camboard.models.backends.graph import INPUT, CallSite
from camboard.models.backends.scorer import Pass, Scorer
from camboard.util.arrays import Array, digest

# A model's weights and buffers, each under its module's name and its own.
Weights = Mapping[tuple[str, str], Array]
# Stands in for one call. It gets the site, the module's own function, the args and the kwargs, and returns the output.
Handler = Callable[[CallSite, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

# Gives the weight of each of a pass's logits, from which a backward pass starts.
Weigh = Callable[[Pass], Array]
# A pass, with the output at each of some sites, and the gradient there or None where none arrives.
Differentiated = tuple[Pass, dict[CallSite, Array], dict[CallSite, Array | None]]


class Backend(Scorer):
    """Runs one framework's network, and looks inside it.

    `modules` has the network's modules (in Keras, its layers) by name, and `aliases` has the other names that some of
    them go by.
    """

    advice: Advice
    entry: str  # the method that does a module's work
    outputs_first = False  # whether a weight matrix has a row for each output, and not a column
    operations: tuple[str, ...] = ()  # functions whose calls can be intercepted as if they were modules
    freezes = False  # whether `frozen` does anything
    has_reference_cycles = False  # whether a model that is no longer used lingers until the garbage collector runs

    def __init__(self, network: Any, modules: dict[str, Any], aliases: dict[str, list[str]]) -> None:
        self.network, self.modules, self.aliases = network, modules, aliases
        self.stateful: dict[str, None] = {}  # modules, BatchNorm aside, whose buffers a pass has changed
        self._inputs: list[Any] | None = None  # a list only inside `input_in_graph`
        # For each `intercept` that is in force, a wrapper for each of the `operations` that it asked for.
        self._operation_routes: list[dict[str, Callable[..., Any]]] = []

    def _output_of(self, call_network: Callable[[], Any]) -> Any:
        """Calls the network. It gives the output, or each image's mean of the channel that the wiring asks for."""
        if not (channel := self.wiring.readout and self.wiring.readout.channel):
            return call_network()
        means = []

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            output = call(*args, **kwargs)
            if site == channel.site:  # The mean is taken at once, since the model may go on to write to the tensor.
                mean = self.tensors(output)[0][tuple(part or slice(None) for part in channel.part)]
                for axis in (axis for axis, part in enumerate(channel.part) if part):
                    mean = self.averaged(mean, axis)
                means.append(mean[tuple(0 if part else slice(None) for part in channel.part)])
            return output

        with self.intercept(handler, [channel.site[0]]):
            call_network()
        if not means:
            raise InputError(f"This pass does not go through {channel.site[0]}, whose channel is to be explained.")
        return means[0]

    def run_watching(
        self, batch: InputBatch, sites: Sequence[CallSite], handles: bool = True
    ) -> tuple[dict[CallSite, Array], dict[CallSite, Any], Pass]:
        """Runs the model. Gives a copy of the output at each site, a handle on its gradient if asked, and the pass."""
        outputs: dict[CallSite, Array] = {}
        watched: dict[CallSite, Any] = {}
        wanted = set(sites)

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            def keep(tensor: Any) -> Any:
                outputs[site] = self.to_numpy(tensor)
                if handles:
                    tensor, watched[site] = self.watch(tensor)
                return tensor

            output = call(*args, **kwargs)
            return self.with_main_tensor(output, keep) if site in wanted and self.tensors(output) else output

        with self.intercept(handler, {module for module, _ in sites}):
            return outputs, watched, self.run(batch)

    def run_and_differentiate(self, batch: InputBatch, sites: Sequence[CallSite], weigh: Weigh) -> Differentiated:
        """One forward and one backward pass. `sites` may be `[INPUT]`, which gets a gradient and no output."""
        if INPUT in sites:
            with self.input_in_graph() as inputs:
                run = self.run(batch)
            return run, {}, {INPUT: next(iter(run.vjp(weigh(run), inputs)), None)}
        outputs, handles, run = self.run_watching(batch, sites)
        return run, outputs, dict(zip(handles, run.vjp(weigh(run), list(handles.values())), strict=True))

    @abstractmethod
    def run_tuned(self, batch: InputBatch, sites: Sequence[CallSite], weigh: Weigh) -> Differentiated:
        """As `run_and_differentiate`, in the framework's quickest way. Not every model allows that, so check it first.

        A backend that `compiles` also takes no sites, and then runs no backward pass.
        """

    @abstractmethod
    def watch(self, tensor: Any) -> tuple[Any, Any]:
        """During a pass: gives the tensor to hand onward in this one's place, and a handle for `Pass.vjp`."""

    @abstractmethod
    def guided(self) -> AbstractContextManager[None]:
        """Around one pass: makes every ReLU pass only positive gradients back.

        Raises InputError unless this is a ReLU network.
        """

    @abstractmethod
    def like(self, array: Array, tensor: Any) -> Any:
        """The array as a tensor with the same type and device as `tensor`."""

    @abstractmethod
    def repeated(self, tensor: Any, times: int, copy: bool) -> Any:
        """One image's tensor repeated `times` along the batch axis, and cut off from the pass that made it.

        A tensor whose first axis is longer than 1 keeps its shape. With `copy`, the result is safe for the model to
        write to.
        """

    @abstractmethod
    def averaged(self, tensor: Any, axis: int) -> Any:
        """During a pass: a tensor of the same shape, with the mean along this axis in every place."""

    @abstractmethod
    def has_weight_matrix(self, module: Any) -> bool:
        """Whether the module itself has weights with two or more axes, as a convolution has and a norm has not."""

    @abstractmethod
    def weights(self, module: str | None = None) -> Weights:
        """The model's numeric state, or one module's own. No later pass changes the arrays, but some are views."""

    def weights_digest(self) -> str:
        """The SHA-256 of all weights and buffers."""
        return digest(*self.weights().values())

    @abstractmethod
    def weights_swapped(self, weights: Weights) -> AbstractContextManager[None]:
        """Inside `running`: uses these weights in place of the model's own, where the key and the shape match."""

    @abstractmethod
    def save_weights(self, stem: Path) -> Path:
        """Inside `running`: writes the weights in the framework's usual file, and gives its path with the suffix."""

    @abstractmethod
    def training_batch_norms(self, batch: InputBatch) -> list[str]:
        """The BatchNorm modules that, as given, normalise with the batch's own statistics."""

    @abstractmethod
    def modules_in_eval_mode(self, names: Sequence[str]) -> AbstractContextManager[None]:
        """Inside `running`: switches these modules to eval mode, and leaves the others as they are."""

    @property
    @abstractmethod
    def lazy(self) -> bool:
        """Whether some weights will be made only by the first pass."""

    @property
    def is_quantised(self) -> bool:
        """Whether some layers compute in integers, through which no gradient passes."""
        return any(".quantized." in type(module).__module__ for module in self.modules.values())

    def materialise(self, batch: InputBatch) -> None:
        """Runs one pass, so that lazy modules make their weights."""
        with self.running(as_given=False):
            self.run(batch)

    @contextmanager
    def input_in_graph(self) -> Iterator[list[Any]]:
        """Watches the floating-point input of each pass inside the block, and yields a list that gets their handles."""
        before, self._inputs = self._inputs, []
        try:
            yield self._inputs
        finally:
            self._inputs = before

    def unfused_attention(self) -> AbstractContextManager[None]:
        """Inside `running`: makes attention compute its matrix step by step, which a fused kernel would never store."""
        return nullcontext()

    def frozen(self) -> AbstractContextManager[None]:
        """Makes the graph start at the first watched tensor, so that what comes before costs less."""
        return nullcontext()

    def identity(self, tensor: Any) -> Hashable:
        """A key that is equal only for the same tensor with the same values, for as long as the tensor lives."""
        return id(tensor)

    def kind(self, module: Any) -> str:
        """The name of the module's class, as in "Conv2d"."""
        return type(module).__name__

    def seed_own_generators(self, seed: int) -> None:
        """Inside `running`: seeds the generators that the model keeps for itself, if it has any.

        A model that runs as given gets their earlier state back when `running` ends.
        """
        return

    def varying_noise(self, run: Callable[[], object]) -> Mapping[Any, Any]:
        """The masks and noise that differ between calls of `run`, as in the first. Empty if they cannot be seen."""
        return {}

    def noise_replayed(self, noise: Mapping[Any, Any]) -> AbstractContextManager[None]:
        """Inside `running`: feeds the pass the values that `varying_noise` found."""
        return nullcontext()

    def deterministic(self) -> AbstractContextManager[None]:
        """Asks the device for repeatable arithmetic inside the block."""
        return nullcontext()

    def kernel_settings(self) -> str:
        """The device, and the settings that let its arithmetic vary, in words."""
        return self.device

    def rename_modules(self, names: list[str]) -> None:
        """Names the modules as another build of the same recipe does."""
        return

    def with_main_tensor(self, value: Any, change: Callable[[Any], Any]) -> Any:
        """A module's output with its main tensor, which is the first, changed."""
        first = self.tensors(value)[0]
        changed = change(first)
        return self.map_tensors(lambda tensor: changed if tensor is first else tensor, value)

    @contextmanager
    def intercept(self, handler: Handler, names: Iterable[str] | None = None) -> Iterator[None]:
        """Routes this thread's calls of the named modules (default: all) through `handler`, for one pass."""
        calls: Counter[str] = Counter()
        thread = threading.get_ident()

        def routed(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                if threading.get_ident() != thread:
                    return original(*args, **kwargs)
                calls[name] += 1
                return handler((name, calls[name]), original, args, kwargs)

            call.__wrapped__ = original  # type: ignore[attr-defined]  # for its signature; `functools.wraps` is slow
            return call

        names = list(self.modules if names is None else names)
        chosen = {name: self.modules[name] for name in names if name not in self.operations}
        self._operation_routes.append(
            {name: functools.partial(routed, name) for name in names if name in self.operations}
        )
        # An attribute on the instance hides the class's method. A module may have one already, which must come back.
        own = {name: vars(module).get(self.entry) for name, module in chosen.items()}
        try:
            for name, module in chosen.items():
                vars(module)[self.entry] = routed(name, getattr(module, self.entry))
            yield
        finally:
            self._operation_routes.pop()
            for name, module in chosen.items():
                vars(module).pop(self.entry, None)
                if own[name] is not None:
                    vars(module)[self.entry] = own[name]
