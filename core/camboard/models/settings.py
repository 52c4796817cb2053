"""What the user says about a model, and what a question needs of it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import Field, field_validator

from camboard.data.prediction import TASK_NAMES, TaskName
from camboard.errors import InputError
from camboard.util.versioned import StoredValue

HEAD_ACTIVATIONS = ("relu", "gelu", "silu", "hardswish", "leaky-relu", "elu", "mish", "tanh", "sigmoid", "none")


class Settings(StoredValue):
    """What the user says about a model. It overrides what the model's library or file says.

    Studies, batches and workspaces store these fields under these names, through subclasses that add their own.
    """

    preprocess: str | None = None  # in words, as in "imagenet,size=96"
    labels: tuple[str, ...] | None = None
    multi_label: bool = False
    head_activation: str | None = None  # between the Linear layers of a checkpoint's head
    transform_input: bool | None = None  # whether a torchvision GoogLeNet or Inception was built with it
    task: TaskName | None = None
    output: str | None = None  # the key or position of one of several outputs
    # A preprocess that was given in Python, in place of the model's own. It cannot be stored.
    transform: Callable[[Any], Any] | None = Field(default=None, exclude=True)

    @field_validator("task", mode="before")
    @classmethod
    def _known_task(cls, answer: object) -> object:
        if answer not in (None, *TASK_NAMES):
            raise InputError(f"The task is one of {', '.join(TASK_NAMES)}, not {answer!r}.")
        return answer

    @field_validator("head_activation")
    @classmethod
    def _known_activation(cls, answer: str | None) -> str | None:
        if answer is not None and re.sub("-(before|after)-norm$", "", answer) not in HEAD_ACTIVATIONS:
            raise InputError(f"The head's activation is one of {', '.join(HEAD_ACTIVATIONS)}, not {answer[:40]!r}.")
        return answer

    @property
    def settings(self) -> "Settings":
        """The settings alone, without what a subclass adds to them."""
        return Settings(**{name: getattr(self, name) for name in Settings.model_fields})

    @property
    def for_building(self) -> "Settings":
        """Only those that change the network that is built from a checkpoint."""
        return Settings(head_activation=self.head_activation, transform_input=self.transform_input)


@dataclass(frozen=True)
class Needs:
    """What a question needs of any model that is to answer it. `Question.needs` gives it."""

    crop: bool = False  # whether the model gets the centre crop, and not the whole image
    classes: bool = False  # the question asks for a class that a single logit could have
    likeness: bool = False  # the question asks only for likeness to a reference image
    functions: tuple[Callable[[Any], Any], ...] = ()  # each makes the number to explain of the model's output
