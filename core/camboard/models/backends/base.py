"""The seam between camboard and a framework: the few things that PyTorch and Keras do differently."""

import functools
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from camboard.data.masks import Masks
from camboard.models.advice import Advice
from camboard.models.backends.graph import CallSite, Graph, Node, Resolution
from camboard.util.arrays import Array

Order = Literal["chw", "hwc", "hw"]
OutputActivation = Literal["none", "softmax", "sigmoid", "unknown"]
# (module name, tensor name) -> value
Weights = Mapping[tuple[str, str], Array]
# Stands in for one call: (site, the module's own function, args, kwargs) -> output
Handler = Callable[[CallSite, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


@dataclass(frozen=True)
class Pass:
    logits: Array  # (batch, outputs)
    output_activation: OutputActivation  # what the model applied to them before returning
    resolutions: set[Resolution]  # the sizes that convolutions and pooling produced
    graph: Graph  # empty without gradients
    source: Node  # the input
    end: Node  # the logits
    # (a weight per logit, handles from `watch`) -> the gradient at each handle, None where none arrives
    vjp: Callable[[Array, Sequence[Any]], list[Array | None]]


class Backend(ABC):
    """Runs one framework's model. Batches are (batch, channels, height, width) whatever the model takes."""

    advice: Advice
    entry: str  # the method that does a module's work
    channels_at: Literal["first", "last"]
    libraries: tuple[str, ...]
    operations: tuple[str, ...] = ()  # functions whose calls can be intercepted as if they were modules
    freezes = False  # whether `frozen` does anything
    has_reference_cycles = False  # whether a model that is no longer used lingers until the garbage collector runs

    def __init__(self, network: Any, modules: dict[str, Any], aliases: dict[str, list[str]], order: Order) -> None:
        self.network, self.modules, self.aliases, self.order = network, modules, aliases, order
        self.output_position: int | None = None  # of the logits, for passes that have no graph to tell it by
        self.stateful: dict[str, None] = {}  # modules, BatchNorm aside, whose buffers a pass has changed
        self._operation_routes: list[dict[str, Callable[..., Any]]] = []

    @property
    @abstractmethod
    def device(self) -> str: ...

    @abstractmethod
    def running(self, as_given: bool) -> AbstractContextManager[None]:
        """Holds the model for passes, as deployed unless `as_given`, and then leaves it as it was found."""

    @abstractmethod
    def run(self, batch: Array, gradients: bool = True) -> Pass: ...

    def run_masked(self, input_tensor: Array, masks: Masks) -> Pass:
        """One input under each of the masks, without gradients."""
        return self.run(masks.applied(input_tensor), gradients=False)

    def run_watching(
        self, batch: Array, sites: Sequence[CallSite], handles: bool = True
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
            return self.with_first(output, keep) if site in wanted and self.tensors(output) else output

        with self.intercept(handler, {module for module, _ in sites}):
            return outputs, watched, self.run(batch)

    @abstractmethod
    def watch(self, tensor: Any) -> tuple[Any, Any]:
        """During a run: the tensor to hand onward in this one's place, and a handle on its gradient."""

    @abstractmethod
    def guided_gradient(self, batch: Array, weigh: Callable[[Pass], Array]) -> Array:
        """The gradient at the input when every ReLU passes on only positive gradients."""

    @abstractmethod
    def tensors(self, value: Any) -> list[Any]:
        """The floating-point tensors in a module's arguments or output."""

    @abstractmethod
    def map_tensors(self, change: Callable[[Any], Any], value: Any) -> Any: ...

    @abstractmethod
    def to_numpy(self, tensor: Any) -> Array:
        """A float32 copy (float64 stays so)."""

    @abstractmethod
    def like(self, array: Array, tensor: Any) -> Any:
        """The array with the tensor's type and device."""

    @abstractmethod
    def repeated(self, tensor: Any, times: int, copy: bool) -> Any:
        """One image's tensor as a batch's, cut off from the pass that made it."""

    @abstractmethod
    def has_weight_matrix(self, module: Any) -> bool: ...

    @abstractmethod
    def weights(self) -> Weights:
        """All of the model's numeric state. No later pass changes the arrays, but some are views of the weights."""

    @abstractmethod
    def weights_swapped(self, weights: Weights) -> AbstractContextManager[None]:
        """Inside `running`: uses these weights in place of the model's own, where the key and the shape match."""

    @abstractmethod
    def training_batch_norms(self, batch: Array) -> list[str]:
        """The BatchNorm modules that, as given, normalise with the batch's own statistics."""

    @abstractmethod
    def modules_in_eval_mode(self, names: Sequence[str]) -> AbstractContextManager[None]:
        """Inside `running`: switches these modules to eval mode, and leaves the others as they are."""

    @abstractmethod
    def out_of_memory(self, error: Exception) -> bool: ...

    @property
    @abstractmethod
    def lazy(self) -> bool:
        """Whether some weights will be made only by the first pass."""

    def materialise(self, batch: Array) -> None:
        with self.running(as_given=False):
            self.run(batch)

    @abstractmethod
    def node(self, tensor: Any) -> Node:
        """During a run: where the tensor's present value stands in the graph."""

    def input_in_graph(self) -> AbstractContextManager[Any]:
        """Makes the graph reach back to the input."""
        return nullcontext()

    def frozen(self) -> AbstractContextManager[None]:
        """Makes the graph start at the first watched tensor, so that what comes before costs less."""
        return nullcontext()

    def identity(self, tensor: Any) -> Hashable:
        """Equal only for the same tensor holding the same values."""
        return id(tensor)

    def kind(self, module: Any) -> str:
        return type(module).__name__

    def seed_own_generators(self, seed: int) -> None:
        """Seeds the generators that the model keeps for itself, until the session ends."""
        return

    def varying_noise(self, run: Callable[[], object]) -> Mapping[Any, Any]:
        """The masks and noise that differ between calls of `run`, as in the first. Empty if they cannot be seen."""
        return {}

    def noise_replayed(self, noise: Mapping[Any, Any]) -> AbstractContextManager[None]:
        """Inside `running`: feeds the pass the values that `varying_noise` found."""
        return nullcontext()

    def deterministic(self) -> AbstractContextManager[None]:
        """Asks the device for repeatable arithmetic."""
        return nullcontext()

    def kernel_settings(self) -> str:
        """The device, and the settings that let its arithmetic vary."""
        return self.device

    def take_names(self, names: list[str]) -> None:
        """Names the modules as another build of the same recipe does."""
        return

    def arranged(self, batch: Array) -> Array:
        """The batch in the axis order that the model takes."""
        return {"chw": batch, "hwc": batch.transpose(0, 2, 3, 1), "hw": batch[:, 0]}[self.order]

    def with_first(self, value: Any, change: Callable[[Any], Any]) -> Any:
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
            @functools.wraps(original)
            def call(*args: Any, **kwargs: Any) -> Any:
                if threading.get_ident() != thread:
                    return original(*args, **kwargs)
                calls[name] += 1
                return handler((name, calls[name]), original, args, kwargs)

            return call

        names = list(self.modules if names is None else names)
        chosen = {name: self.modules[name] for name in names if name not in self.operations}
        self._operation_routes.append(
            {name: functools.partial(routed, name) for name in names if name in self.operations}
        )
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


def channels_first(array: Array, order: Order) -> Array:
    """One input or its gradient, from the model's axis order to (channels, height, width)."""
    return array[None] if order == "hw" else array.transpose(2, 0, 1) if order == "hwc" else array
