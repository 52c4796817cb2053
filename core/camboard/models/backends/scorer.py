"""`Scorer`: the little that it takes to get a model's scores. The methods that hide parts of the image need no more."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

from camboard.data.input_values import InputBatch, InputValues, Order
from camboard.data.masks import Masks
from camboard.models.backends.graph import Graph, Node, Resolution
from camboard.models.backends.wiring import OutputForm, Wiring
from camboard.util.arrays import Array

# Several users' `Model`s may share one backend, so each thread has a wiring of its own.
_UNWIRED = Wiring(readout=None)
_WIRING = ContextVar("wiring", default=_UNWIRED)


@dataclass(frozen=True)
class Pass:
    """The result of one forward pass, and a way to run backward passes from it."""

    logits: Array  # (batch, ...); `Prediction` gives the shape for each task
    form: OutputForm
    boxes: Array | None  # a detector's, (batch, candidates, 6)
    resolutions: set[Resolution]  # the sizes that convolutions and pooling produced
    graph: Graph  # empty without gradients
    source: Node  # the input's node in the graph
    end: Node  # the logits' node
    # The backward pass (a vector-Jacobian product). Given a weight per logit and some handles from `watch`, it
    # gives the gradient of the logits' weighted sum at each handle, or None where no gradient arrives.
    vjp: Callable[[Array, Sequence[Any]], list[Array | None]]
    decides: bool = False  # values were compared before a convolution, so another image may take another way to it
    draws: bool = False  # it drew from a generator whose state cannot be read, as TensorFlow's cannot
    kept_in_training: tuple[str, ...] = ()  # the layers that the model itself asked to run in training mode


class Scorer(ABC):
    """Runs a network from its input to its output. It keeps nothing of an input from one pass to the next.

    A "tensor" here is the framework's own, and an `Array` is NumPy's. A `Backend` also sees the layers.
    """

    network: Any
    channels_at: Literal["first", "last"]  # where the framework's convolutions normally put the channels
    libraries: tuple[str, ...]  # the packages whose versions can change a result
    compiles = False  # whether it is a backend whose `run_tuned` is far quicker than `run` even without gradients

    @property
    @abstractmethod
    def device(self) -> str:
        """Where the network runs, as in "cpu" or "cuda"."""

    @property
    def usual_order(self) -> Order:
        """The axis order that the framework's convolutions normally take."""
        return "channels first" if self.channels_at == "first" else "channels last"

    @property
    def output_names(self) -> Sequence[str]:
        """The network's own names for the outputs in the list that it returns, if it has any."""
        return ()

    @property
    def wiring(self) -> Wiring:
        """How this thread's passes are connected. Outside `wired`, their output is not read."""
        return _WIRING.get()

    @contextmanager
    def wired(self, wiring: Wiring) -> Iterator[None]:
        """Connects this thread's passes in this way for the length of the block."""
        token = _WIRING.set(wiring)
        try:
            yield
        finally:
            _WIRING.reset(token)

    @abstractmethod
    def running(self, as_given: bool) -> AbstractContextManager[Any]:
        """To be entered around passes. It reserves the model for this thread, and afterwards leaves it as found.

        The model runs as it would be deployed, in eval mode and at full precision, unless `as_given`.
        """

    @abstractmethod
    def run(self, batch: InputBatch, gradients: bool = True) -> Pass:
        """Inside `running`: runs one forward pass. Without `gradients` it is cheaper, but has no graph."""

    def run_masked(self, values: InputValues, masks: Masks) -> Pass:
        """Runs one input multiplied by each of the masks, as a batch without gradients."""
        return self.run(values.batch(masks.applied(values.tensor)), gradients=False)

    @abstractmethod
    def tensors(self, value: Any) -> list[Any]:
        """The floating-point tensors in a module's arguments or output."""

    @abstractmethod
    def map_tensors(self, change: Callable[[Any], Any], value: Any) -> Any:
        """A module's arguments or output with `change` applied to each floating-point tensor, nested as before."""

    @abstractmethod
    def to_numpy(self, tensor: Any) -> Array:
        """A copy of the tensor as a NumPy array. It is float32, unless the tensor is float64."""

    @abstractmethod
    def node(self, tensor: Any) -> Node:
        """During a pass: the node of the graph that stands for the tensor's present value."""

    @abstractmethod
    def out_of_memory(self, error: Exception) -> bool:
        """Whether this error means that memory ran out, so that a smaller batch may succeed."""

    @abstractmethod
    def weights_digest(self) -> str:
        """A SHA-256 that changes with the weights."""
