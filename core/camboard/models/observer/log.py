"""What is noted of each module call, in any framework, and how a stage is held."""

import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from camboard.models.advice import TORCH_ADVICE, Advice
from camboard.util.arrays import Array, digest, fingerprint
from camboard.util.user_code import is_users

MOST_IMAGES = 12


@dataclass
class Event:
    serial: int  # counts every call that was ever logged, also those dropped since
    module: str
    made_at: str  # file:line
    called_at: str
    parent: int | None  # the enclosing call's position in the log
    weights: str  # a digest of its own; empty if it has none
    inputs: list[Array]  # sketches
    outputs: list[Array] = field(default_factory=list)
    step: bool = False  # a weightless call on an image, outside any model: preprocessing
    image: bool = False  # the call through which an image enters a model
    placeholder: bool = False  # part of a call on noise or zeros, as made to find a model's shapes
    training: bool = False
    batch_statistics: bool = False


@dataclass
class ReplayPlan:
    """By event serial. A key whose value is None is to be recorded; the others are replayed."""

    weights: dict[int, list[Array] | None] = field(default_factory=dict)
    inputs: dict[int, Array | None] = field(default_factory=dict)
    forward: bool = False
    ignore_seeds: bool = False


@dataclass
class Log:
    plan: ReplayPlan
    events: list[Event] = field(default_factory=list)
    pictures: list[Array] = field(default_factory=list)  # sketches of what the script showed or saved
    advice: Advice = TORCH_ADVICE  # for the framework whose model was last given an image
    trained: bool = False
    cut_short: bool = False


class Watcher(ABC):
    advice: Advice

    def __init__(self, log: Log) -> None:
        self.log = log
        self._made_at: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._open: list[int] = []
        self._serial = 0
        self._suspended = False
        self._placeholder = False

    @abstractmethod
    def name(self, module: Any, outermost: bool) -> str: ...

    @abstractmethod
    def arrays(self, value: Any) -> list[Array]:
        """The tensors in a value."""

    @abstractmethod
    def like(self, array: Array, tensor: Any) -> Any: ...

    @abstractmethod
    def own_weights(self, module: Any) -> list[Array]: ...

    @abstractmethod
    def set_own_weights(self, module: Any, arrays: list[Array]) -> None: ...

    @abstractmethod
    def is_model(self, module: Any) -> bool: ...

    @abstractmethod
    def in_training(self, module: Any, kwargs: dict[str, Any]) -> bool: ...

    @abstractmethod
    def uses_batch_statistics(self, module: Any, kwargs: dict[str, Any]) -> bool: ...

    @abstractmethod
    def seed(self, module: Any, seed: int) -> None: ...

    def made(self, module: Any) -> None:
        self._made_at[module] = users_line()

    def trained(self) -> None:
        """A training step has ended. The calls so far were for it, and the heatmap is still to come."""
        self.log.trained = True
        if not self._open:
            self.log.events.clear()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        before, self._suspended = self._suspended, True
        try:
            yield
        finally:
            self._suspended = before

    def scored(self, value: Any) -> None:
        """Notes what a gradient is taken of, which shows randomness that ran outside any module."""
        if self.log.events and not self._open:
            fingerprints, line = list(map(fingerprint, self.arrays(value))), users_line()
            self.log.events.append(Event(-1, "the score", line, line, None, "", fingerprints, fingerprints))
            self.log.events[-1].placeholder = self._placeholder

    def called(self, module: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        log, outermost = self.log, not self._open
        if self._suspended:
            return call(*args, **kwargs)
        inputs = self._values(args[0] if args else kwargs)[:1]
        on_image = outermost and any(map(_is_image, inputs))
        image = on_image and self.is_model(module)
        serial = self._serial = self._serial + 1
        if image:
            self._make_room()
            log.advice, self._placeholder = self.advice, _is_featureless(inputs[0])
            if serial in log.plan.inputs and args:
                inputs[0] = log.plan.inputs[serial] = _recorded_or(log.plan.inputs[serial], inputs[0].copy())
                args = (self.like(inputs[0], args[0]), *args[1:])
        if serial in log.plan.weights:
            kept = _recorded_or(log.plan.weights[serial], [array.copy() for array in self.own_weights(module)])
            log.plan.weights[serial] = kept
            self.set_own_weights(module, kept)
        step = (on_image and not image) or (not outermost and log.events[self._open[0]].step)
        if log.plan.forward and not step:
            self.seed(module, serial)
        weights = self.own_weights(module)
        event = Event(
            serial,
            self.name(module, outermost),
            self._made_at.get(module, ""),
            users_line() if outermost else "",
            self._open[-1] if self._open else None,
            digest(*weights) if weights else "",
            list(map(fingerprint, inputs)),
            step=step,
            image=image,
            placeholder=self._placeholder and not step,
            training=self.in_training(module, kwargs),
            batch_statistics=self.uses_batch_statistics(module, kwargs),
        )
        self._open.append(len(log.events))
        log.events.append(event)
        try:
            output = call(*args, **kwargs)
        finally:
            self._open.pop()
        event.outputs = list(map(fingerprint, self._values(output)))
        return output

    def _make_room(self) -> None:
        """Of many calls on images, the first few and the very last are kept."""
        starts = [at for at, event in enumerate(self.log.events) if event.image]
        if len(starts) >= MOST_IMAGES:
            self.log.cut_short = True
            del self.log.events[starts[-1] :]

    def _values(self, value: Any) -> list[Array]:
        found = [np.asarray(value)] if isinstance(value, Image.Image | np.ndarray) else self.arrays(value)
        return [array for array in found if array.dtype.kind in "fiub"]


def users_line() -> str:
    """The innermost line of the user's own code that is running."""
    frame: Any = sys._getframe()
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else ""


def _recorded_or(recorded: Any, present: Any) -> Any:
    return present if recorded is None else recorded


def _is_image(values: Array) -> bool:
    return values.ndim in (3, 4) and min(values.shape[-3], values.shape[-1]) <= 4 and values.shape[-2] > 4


def _is_featureless(values: Array) -> bool:
    """Noise or a constant. In a photo, neighbouring pixels are alike."""
    rows = np.moveaxis(values.astype(np.float32), -2, 0)
    return bool(np.square(np.diff(rows, axis=0)).mean() >= 1.5 * rows.var(0).mean())
