"""Which of a network's outputs a pass reads, and how."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from camboard.models.backends.graph import CallSite

# What a model applied to its logits before it returned them. The last two stand for probabilities with no logits behind
# them, such as the mean of several models': "shares" sum to 1, and "chances" are independent.
OutputActivation = Literal["none", "softmax", "sigmoid", "shares", "chances"]


@dataclass(frozen=True)
class OutputForm:
    """What a pass has shown of the output that is read. It is a plain value, which is stored with the structure."""

    kind: Literal["vector", "map", "tokens", "boxes", "functions"]
    width: int  # how many values it has per image, or per position. For boxes it is the number of classes, if known.
    name: str = ""  # its key or position among the model's outputs; empty if it is the only one
    passed_over: tuple[str, ...] = ()  # the other outputs, if camboard chose this one
    activation: OutputActivation = "none"
    has_head: bool = True  # a Linear layer or a convolution made it, and no activation or normalisation came after
    unit_length: bool = False  # as an embedding is often made
    is_squashed: bool = False  # it is made from a sigmoid and lies within 0 and 1, so as classes it has probabilities


@dataclass(frozen=True, eq=False)
class ChannelMean:
    """A target function that is given the mean of one inner channel, in place of the network's output."""

    site: CallSite
    part: tuple[slice | None, ...]  # of each of that call's axes; None marks the batch axis
    sign: int

    def __call__(self, mean: Any) -> Any:
        """The number to explain."""
        return mean * self.sign


@dataclass(frozen=True)
class Readout:
    """Which part of the model's output is explained, as the user or else the model's library has said."""

    output: str | None = None  # the key or position of one of several outputs
    as_returned: bool = False  # a final softmax or sigmoid belongs to the value, and is not to be undone
    functions: tuple[Callable[[Any], Any], ...] = ()  # each makes a number of one image's output

    @property
    def channel(self) -> ChannelMean | None:
        """The channel that is read, if it is one."""
        return next((one for one in self.functions if isinstance(one, ChannelMean)), None)


@dataclass(frozen=True)
class Wiring:
    """How a backend reads the output for one `Model`. It is set for each pass, since models may share a backend."""

    readout: Readout | None = field(default_factory=Readout)  # None if the output is of no interest
    form: OutputForm | None = None  # what an earlier pass found; a pass without a graph could not find it again
    forced: bool = False  # gradients stay on, even where the model's own code turns them off
