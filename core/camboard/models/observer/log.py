"""The log of a script's module calls, and the watcher that writes it, in any framework.

Two launches of a script are compared by their logs: the first call that differs shows where the randomness enters. To
prove it, further launches hold a factor as a `ReplayPlan` says.
"""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from camboard.data.tensors import channels_first, order_of
from camboard.models.advice import TORCH_ADVICE, Advice
from camboard.models.initialisers import training_of
from camboard.util.arrays import Array, digest, fingerprint
from camboard.util.user_code import ModelVariable, place_in_code, users_frames, variable_of

SCORE = "the score"  # as an event's module: a backward pass
MOST_IMAGES = 12  # how many calls of a model on an image a log keeps
# The mean squared step between neighbouring values is twice their variance in pure noise, and far less in a photo.
_NOISE_ROUGHNESS = 1.5


@dataclass
class Event:
    """One module call in a script, reduced to what is needed to compare it with the same call in another launch."""

    serial: int  # counts every call that was ever logged, also those dropped since
    module: str
    kind: str  # the module's class
    made_at: str  # the user's "file:line" that created the module
    called_at: str  # the user's "file:line" that called it; empty for a call inside another module
    parent: int | None  # the enclosing call's position in the log
    weights: str  # a digest of the module's own weights; empty if it has none
    inputs: list[Array]  # the fingerprint of its first input, if it has one
    outputs: list[Array] = field(default_factory=list)  # a fingerprint of each output
    step: bool = False  # a weightless call on an image, outside any model: preprocessing
    steps: list["Event"] = field(default_factory=list)  # those that ran since the call before this one
    image: bool = False  # the call through which an image enters a model
    placeholder: bool = False  # part of a call on noise or zeros, as made to find a model's shapes
    training: bool = False  # it ran in training mode
    batch_statistics: bool = False  # it is a BatchNorm that normalised with the statistics of the batch
    as_initialised: bool | None = None  # whether its weight matrix looks untrained; None if it has none
    step_seed: int | None = None  # for a step that is meant to be random, the seed of the generator that it draws from
    target: tuple[int, ...] | None = None  # for a backward pass, each image's class, if the pass was for one class


@dataclass(frozen=True)
class Output:
    """A heatmap as it left a script."""

    how: str  # the function that showed or saved it, or the file or variable that it is in
    line: str  # where that happened; empty for a variable
    fingerprint: Array
    picture: Array  # a small copy, (1 or 3, height, width), in its own units

    @property
    def source(self) -> str:
        """How and where it left, as in "imshow at cam.py:7"."""
        return f"{self.how} at {self.line}" if self.line else self.how


@dataclass(frozen=True)
class SkippedKeys:
    """What one lenient loading of weights, such as with `strict=False`, passed over."""

    line: str
    missing: tuple[str, ...]  # the model's weights that it did not fill
    unexpected: tuple[str, ...]  # the file's weights that it did not use
    inner: str | None = None  # the key that the weights lie under, if the whole checkpoint was given in their place

    @property
    def prefix(self) -> str | None:
        """What the file has before each name, as in "module.", if that is why its weights were not used."""
        prefixes = (key.removesuffix(self.missing[0]) for key in self.unexpected if key.endswith(self.missing[0]))
        return next((one for one in prefixes if self._share_under(one) > 0.5), None)

    @property
    def is_whole(self) -> bool:
        """Whether the file has all the missing weights under its `prefix`, if it has one."""
        return not self.prefix or self._share_under(self.prefix) == 1

    def _share_under(self, prefix: str) -> float:
        """The share of the missing weights that the file has with this prefix. A trunk's file lacks the head."""
        return len({prefix + key for key in self.missing}.intersection(self.unexpected)) / len(self.missing)

    def explains(self, places: Iterable[str]) -> bool:
        """Whether it left out one of these modules. Keys that were loaded into a part are only the ends of names."""
        return any(f".{place}.".endswith(f".{key.rpartition('.')[0]}.") for key in self.missing for place in places)


@dataclass
class ReplayPlan:
    """Says which factors a launch is to hold. The default plan only watches.

    `weights` and `inputs` are keyed by an event's serial number. Where the value is None, the launch records what it
    finds there, and otherwise it replays the value. So the plan that comes back from one launch makes the next repeat
    it.
    """

    weights: dict[int, list[Array] | None] = field(default_factory=dict)
    inputs: dict[int, Array | None] = field(default_factory=dict)
    forward: bool = False  # hold the forward pass, by seeding the generators before each module call
    ignore_seeds: bool = False  # make the script's own seeds have no effect
    seeded: bool = False  # seed every generator at the start, as a line at the top of the script would


@dataclass
class Log:
    """All that was noted during one launch of a script."""

    plan: ReplayPlan
    events: list[Event] = field(default_factory=list)
    hash_seed: int = 0  # which decides the order of sets in this launch
    outputs: list[Output] = field(default_factory=list)  # the heatmaps that the script made
    photos: list[Array] = field(default_factory=list)  # the models' inputs, until the outputs are told from them
    input_size: tuple[int, ...] = ()  # the height and width of the last of those
    unread_files: dict[str, str] = field(default_factory=dict)  # the digest of each other file that it wrote, by name
    rewritten: list[str] = field(default_factory=list)  # the files of weights that it loaded and then changed
    skipped: list[SkippedKeys] = field(default_factory=list)
    generators: list[str] = field(default_factory=list)  # those drawn from since the model was first called
    generators_ever: list[str] = field(default_factory=list)  # those drawn from at any time in the launch
    advice: Advice = TORCH_ADVICE  # for the framework whose model was last given an image
    model_variable: ModelVariable | None = None  # what the script calls that model
    sources: list[Path] = field(default_factory=list)  # the user's own modules that it imported
    # The digest of each photo or file of weights that it read.
    loaded: dict[Path, str | None] = field(default_factory=dict)
    trained: bool = False  # the script trained a model
    cut_short: bool = False  # some calls were dropped, to stay within MOST_IMAGES


class Watcher(ABC):
    """Writes a script's module calls to a log, and applies the log's plan to them.

    Each framework has a subclass. It patches the framework to call `made`, `called`, `trained` and `scored`, and it
    answers the questions about modules and tensors.
    """

    advice: Advice
    outputs_first = False  # as for a backend

    def __init__(self, log: Log, on_first_image: Callable[[], None]) -> None:
        self.log, self._on_first_image = log, on_first_image
        self._made_at: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._open: list[int] = []  # where the calls that are still running stand in the log, outermost first
        self._serial = 0
        self._latest: list[list[Array]] = []  # the weights of the last few layers that were called
        self._suspended = False
        self._placeholder = False
        self._score: Event | None = None  # the latest backward pass, until its class is known

    @abstractmethod
    def name(self, module: Any, outermost: bool) -> str:
        """What to call the module in a diagnosis. `outermost` means that no other module is running."""

    @abstractmethod
    def arrays(self, value: Any) -> list[Array]:
        """The tensors in a module's arguments or output, as NumPy arrays."""

    @abstractmethod
    def like(self, array: Array, tensor: Any) -> Any:
        """The array in a form that can be passed to a module in place of `tensor`."""

    @abstractmethod
    def own_weights(self, module: Any) -> list[Array]:
        """The weights that the module uses itself, without those of the modules that it calls."""

    @abstractmethod
    def set_own_weights(self, module: Any, arrays: list[Array]) -> None:
        """Overwrites the module's weights with arrays that `own_weights` gave."""

    @abstractmethod
    def is_model(self, module: Any) -> bool:
        """Whether the module or one inside it has weights. That tells a model from a preprocessing step."""

    @abstractmethod
    def in_training(self, module: Any, kwargs: dict[str, Any]) -> bool:
        """Whether a call with these keyword arguments runs in training mode."""

    @abstractmethod
    def uses_batch_statistics(self, module: Any, kwargs: dict[str, Any]) -> bool:
        """Whether this is a BatchNorm call that normalises with the batch's statistics instead of its stored ones."""

    @abstractmethod
    def seed(self, module: Any, seed: int) -> None:
        """Seeds every generator that the module's next call can draw from."""

    def owners(self, module: Any) -> list[Any]:
        """The models that the module is a part of, as far as they are known, the largest first; and then itself."""
        return [module]

    def seed_of_step(self, module: Any) -> int | None:
        """See `Event.step_seed`."""
        return None

    def made(self, module: Any) -> None:
        """Notes the line of the user's code that has just created this module."""
        self._made_at[module] = users_line()

    def trained(self) -> None:
        """Notes that the script trains. The calls so far are dropped: they were for that, and not for the heatmap."""
        self.log.trained = True
        if not self._open:
            self.log.events.clear()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Lets the calls inside the block run without being logged or held."""
        before, self._suspended = self._suspended, True
        try:
            yield
        finally:
            self._suspended = before

    def scored(self, value: Any) -> None:
        """Notes what a gradient is taken of, which shows randomness that ran outside any module."""
        if self.log.events and not self._open and not self._suspended:
            self._taken_steps()
            fingerprints, line = list(map(fingerprint, self.arrays(value))), users_line()
            self._score = Event(-1, SCORE, "", line, line, None, "", fingerprints, fingerprints)
            self._score.placeholder = self._placeholder
            self.log.events.append(self._score)

    def differentiated(self, gradient: Any) -> None:
        """Notes which class the latest backward pass was for, from its gradient at the first model output it meets."""
        if self._score:
            classes = [_class_in(row) for row in np.atleast_2d(self.arrays(gradient)[0])]
            self._score.target = None if None in classes else tuple(one for one in classes if one is not None)
            self._score = None

    def called(self, module: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Makes one module call for the script: holds what the plan asks for, logs the call, and gives its output."""
        log, outermost = self.log, not self._open
        if self._suspended:
            return call(*args, **kwargs)
        inputs = self._values(args[0] if args else kwargs)[:1]
        on_image = outermost and any(map(_is_image, inputs))
        image = on_image and self.is_model(module)
        step = (on_image and not image) or (not outermost and log.events[self._open[0]].step)
        # Launches may call different steps, as RandomApply does, so those are kept apart from the other calls.
        serial = self._serial = self._serial + (not step)
        steps = self._taken_steps() if outermost and not step else []
        if image:
            if not any(event.image for event in log.events):
                self._on_first_image()
            self._make_room()
            log.advice, self._placeholder = self.advice, _is_featureless(inputs[0])
            log.model_variable = variable_of(self.owners(module))
            if not self._placeholder and len(log.photos) < MOST_IMAGES:
                first = inputs[0][0] if inputs[0].ndim == 4 else inputs[0]
                log.photos.append(channels_first(first, order_of(first.shape)).astype(np.float32))
                log.input_size = log.photos[-1].shape[1:]
            if serial in log.plan.inputs and args:
                inputs[0] = log.plan.inputs[serial] = _recorded_or(log.plan.inputs[serial], inputs[0].copy())
                args = (self.like(inputs[0], args[0]), *args[1:])
        if serial in log.plan.weights and not step:
            kept = _recorded_or(log.plan.weights[serial], [array.copy() for array in self.own_weights(module)])
            log.plan.weights[serial] = kept
            self.set_own_weights(module, kept)
        if log.plan.forward and not step:
            self.seed(module, serial)
        weights = self.own_weights(module)
        if has_matrix := any(array.ndim > 1 for array in weights):
            self._latest = [*self._latest[-2:], weights]
        event = Event(
            serial,
            self.name(module, outermost),
            type(module).__name__,
            self._made_at.get(module, ""),
            users_line() if outermost else "",
            self._open[-1] if self._open else None,
            digest(*weights) if weights else "",
            list(map(fingerprint, inputs)),
            step=step,
            steps=steps,
            image=image,
            placeholder=self._placeholder and not step,
            training=self.in_training(module, kwargs),
            batch_statistics=self.uses_batch_statistics(module, kwargs),
            as_initialised=training_of(self._latest, self.outputs_first) == "untrained" if has_matrix else None,
            step_seed=self.seed_of_step(module) if step else None,
        )
        self._open.append(len(log.events))
        log.events.append(event)
        try:
            output = call(*args, **kwargs)
        finally:
            self._open.pop()
        event.outputs = list(map(fingerprint, self._values(output)))
        return output

    def _taken_steps(self) -> list[Event]:
        """Takes the steps at the end of the log out of it."""
        events = self.log.events
        start = next((at + 1 for at in reversed(range(len(events))) if not events[at].step), 0)
        events[start:], steps = [], events[start:]
        return steps

    def _make_room(self) -> None:
        """Drops the latest call on an image if the log is full, so that the first few and the very last are kept."""
        starts = [at for at, event in enumerate(self.log.events) if event.image]
        if len(starts) >= MOST_IMAGES:
            self.log.cut_short = True
            del self.log.events[starts[-1] :]

    def _values(self, value: Any) -> list[Array]:
        """The numeric arrays in a value, which may also be a PIL image or a NumPy array."""
        found = [np.asarray(value)] if isinstance(value, Image.Image | np.ndarray) else self.arrays(value)
        return [array for array in found if array.dtype.kind in "fiub"]


def users_line() -> str:
    """The innermost line of the user's own code that is running, as "file:line". It is empty if there is none."""
    return next((place_in_code(frame.f_code.co_filename, frame.f_lineno) for frame in users_frames()), "")


def _class_in(gradient: Array) -> int | None:
    """The class that a score is of, from its gradient at one image's outputs. None if it is not of one class."""
    if len(gradient) == 1:
        return int(gradient[0] > 0)
    # A logit has one entry that is not zero. A probability has one positive entry, and a loss one negative entry.
    for own in (gradient != 0, gradient > 0, gradient < 0):
        if own.sum() == 1 and np.abs(gradient).max() <= 1:  # more is what dropout makes of a sum
            return int(own.argmax())
    return None


def _recorded_or(recorded: Any, present: Any) -> Any:
    return present if recorded is None else recorded


def _is_image(values: Array) -> bool:
    """Whether the shape is that of an image or a batch of them, with up to four channels first or last."""
    return values.ndim in (3, 4) and min(values.shape[-3], values.shape[-1]) <= 4 and values.shape[-2] > 4


def _is_featureless(values: Array) -> bool:
    """Whether an image is noise or a constant. In a photo, neighbouring pixels are alike."""
    rows = np.moveaxis(values.astype(np.float32), -2, 0)
    return bool(np.square(np.diff(rows, axis=0)).mean() >= _NOISE_ROUGHNESS * rows.var(0).mean())
