"""The two preprocesses that run none of the user's code: resizing and scaling a photo, and taking a tensor as it is."""

import numpy as np
from PIL import Image

from camboard.data.geometry import WHOLE, Frame
from camboard.data.images import Photo
from camboard.data.input_values import InputValues, Order
from camboard.data.preprocessing import Preprocessing
from camboard.errors import InputError
from camboard.models.inputs.model_input import ModelInput, Preprocess
from camboard.models.randomness import seeded_unless_busy
from camboard.util.arrays import Array

_TRIAL_SIDE = 256


class StandardPreprocess(Preprocess):
    """Resizes and scales a photo as a `Preprocessing` says, for a network that takes this axis order."""

    def __init__(self, steps: Preprocessing, order: Order) -> None:
        self.steps, self._order, self.key, self.is_assumed = steps, order, steps, bool(steps.assumed)

    def __str__(self) -> str:
        return str(self.steps)

    def prepare(self, photo: Photo) -> ModelInput:
        """Takes the photo's fourth channel too if the model has four."""
        image = photo.four_channels if self.steps.channels == 4 else photo.image
        if image is None:
            raise InputError(f"This model takes 4 channels, and {photo.name} has no fourth.")
        return ModelInput(photo, InputValues(self.steps(image), self._order), self)

    def frame(self, made: ModelInput) -> Frame:
        """All of the photo with any padding, or its centre crop."""
        return self.steps.frame(made.photo.image.size)

    def scaled(self, image: Image.Image) -> Array | None:
        """The preprocessed pattern, unless the scaling is only assumed."""
        image = image if self.steps.channels == 4 else image.convert("RGB")
        return None if "scaling" in self.steps.assumed else self.steps(image)

    def caveats(self, made: ModelInput, model_name: str) -> list[str]:
        """What is only assumed. These steps keep a photo's contrast, so only a window can leave it flat."""
        return [*self.steps.caveats(model_name), *(super().caveats(made, model_name) if made.photo.raw else ())]


class NoPreprocess(Preprocess):
    """Hands a user's tensor on as it stands. `own` is the model's preprocess, if that is known."""

    def __init__(self, own: Preprocess | None, order: Order, model_name: str) -> None:
        self._order = order
        self._usual_range = _black_and_white(own, model_name) if own else None

    def __str__(self) -> str:
        return "a tensor, used as it stands"

    def prepare(self, photo: Photo) -> ModelInput:
        """Keeps the tensor's own axis order. A single channel is the same in any, and gets the model's."""
        given = photo.tensor
        assert given
        order = given.order if len(given.values) > 1 else self._order
        return ModelInput(photo, InputValues(np.ascontiguousarray(given.values), order), self)

    def frame(self, made: ModelInput) -> Frame:
        """All of the photo, which is a picture of the tensor."""
        return WHOLE

    def caveats(self, made: ModelInput, model_name: str) -> list[str]:
        """A sentence if the tensor is plainly not on the scale that the model's own preprocessing gives."""
        if self._usual_range is None:
            return []
        (low, high), least, most = self._usual_range, float(made.tensor.min()), float(made.tensor.max())
        far_outside = least < low - (high - low) / 2 or most > high + (high - low) / 2
        left_as_shares = least >= 0 and most <= 1 and high - low > 1.5
        if not far_outside and not left_as_shares:
            return []
        return [
            f"The preprocessing of {model_name} gives values from {low:z.3g} to {high:.3g}, and a tensor here is on "
            "another scale. A tensor is not preprocessed, so normalise it as in training, or its maps are wrong."
        ]


def _black_and_white(preprocess: Preprocess, model_name: str) -> tuple[float, float] | None:
    """The values that a preprocess makes of black and of white, if its scale is known."""
    halves = Image.new("RGBA", (_TRIAL_SIDE, _TRIAL_SIDE))
    halves.paste("white", (0, 0, _TRIAL_SIDE // 2, _TRIAL_SIDE))
    try:
        with seeded_unless_busy(0):
            values = preprocess.scaled(halves)
    except Exception as error:  # so it was meant for the tensor, as with a bare Normalize
        raise InputError(
            f"A tensor is given to {model_name} as it stands, so its preprocess would be left out. "
            "Apply that to the tensor yourself, and give the model without it."
        ) from error
    if values is None:
        return None
    # The median leaves out the overshoot of resizing at the edge between the halves.
    middle = (float(values.min()) + float(values.max())) / 2
    ends = [[np.median(own) for own in (one[one <= middle], one[one >= middle]) if own.size] for one in values]
    return float(min(map(min, ends))), float(max(map(max, ends)))
