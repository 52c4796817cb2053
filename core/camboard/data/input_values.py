"""All that a network is given for one image, as one value that never changes. Every pass takes such a value.

Nothing here counts the axes of space or time, so a tensor may have any number of them after its channels.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from camboard.util.arrays import Array, digest, frozen

# The axis order in which a network takes its input. A gray image may come without a channel axis.
Order = Literal["channels first", "channels last", "no channels"]


def channels_first(array: Array, order: Order) -> Array:
    """A view of one image, which is in this order, with its channels on the first axis."""
    if order == "no channels":
        return array[None]
    return np.moveaxis(array, -1, 0) if order == "channels last" else array


@dataclass(frozen=True, eq=False)
class OtherInputs:
    """What a preprocess returned besides the image. It is held as it is, whatever is done to the image."""

    values: Mapping[Hashable, Any]  # by key, or by position in a tuple; None stands in the image's place
    image_at: Hashable
    batched: bool  # the arrays among them have a batch axis already

    def around(self, image: Any, convert: Callable[[Any], Any]) -> tuple[Any, ...] | dict[Any, Any]:
        """The tuple or dict that the preprocess returned, with this image in it and `convert` applied to the rest."""
        filled = {key: image if key == self.image_at else convert(value) for key, value in self.values.items()}
        return tuple(filled.values()) if isinstance(self.image_at, int) else filled


@dataclass(frozen=True, eq=False)
class InputValues:
    """One image's tensor, the axis order in which the network takes it, and any other inputs."""

    tensor: Array  # read-only, and (channels, height, width) whatever the order
    order: Order = "channels first"
    others: OtherInputs | None = None

    def __post_init__(self) -> None:
        frozen(self.tensor)

    @property
    def form(self) -> Hashable:
        """The shape, the order and the other inputs' names. A model is traced once for each form."""
        names = tuple(self.others.values if self.others else ())
        return self.tensor.shape, self.order, (*names, "padded") if self.is_padded else names

    @property
    def is_padded(self) -> bool:
        """Whether a Hugging Face processor's mask marks some of the input as padding."""
        return bool(self.others and not np.asarray(self.others.values.get("pixel_mask", 1)).all())

    @property
    def digest(self) -> str:
        """The SHA-256 of the tensor and the other inputs. Studies store it, so its definition must not change."""
        others = [digest(*itertools.chain(*self.others.values.items()))] if self.others else []
        return digest(self.tensor, *others)

    @property
    def has_other_inputs(self) -> bool:
        """Whether the model gets more than the image, and the mask that tells it from its padding."""
        return bool(self.others and self.others.values.keys() - {"pixel_mask"})

    def with_tensor(self, tensor: Array) -> "InputValues":
        """An edited image in the same order, with the same other inputs."""
        return replace(self, tensor=tensor)

    def batch(self, tensors: Array | None = None) -> "InputBatch":
        """These edited images as a batch with the same order and other inputs. By default it has this image alone."""
        return InputBatch(self.tensor[None] if tensors is None else tensors, self.order, self.others)

    def repeated(self, times: int) -> "InputBatch":
        """A batch that has this image so many times, and takes no more memory than one."""
        return self.batch(np.broadcast_to(self.tensor, (times, *self.tensor.shape)))


@dataclass(frozen=True, eq=False)
class InputBatch:
    """Several images for one pass, which all get the same other inputs."""

    tensors: Array  # (images, channels, height, width)
    order: Order = "channels first"
    others: OtherInputs | None = None

    def __len__(self) -> int:
        return len(self.tensors)

    def __getitem__(self, part: slice) -> "InputBatch":
        return replace(self, tensors=self.tensors[part])

    @property
    def rows(self) -> list[InputValues]:
        """Each image by itself."""
        return [InputValues(tensor, self.order, self.others) for tensor in self.tensors]

    @property
    def size(self) -> tuple[int, ...]:
        """The images' height and width."""
        return self.tensors.shape[2:]

    @property
    def arranged(self) -> Array:
        """A view of the tensors in the network's own order."""
        if self.order == "no channels":
            return self.tensors[:, 0]
        return np.moveaxis(self.tensors, 1, -1) if self.order == "channels last" else self.tensors


def batches_of(inputs: Iterable[InputValues], size: int) -> Iterator[InputBatch]:
    """The inputs in their order, up to `size` at a time. Only those of one form and the same other inputs share one."""
    for _, alike in itertools.groupby(inputs, lambda one: (one.form, one.others)):
        while rows := list(itertools.islice(alike, size)):
            yield rows[0].batch(np.stack([row.tensor for row in rows]))
