"""Finds where two launches of a script differ, by comparing their logs of module calls."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from camboard.models.observer.log import Event, Log
from camboard.stability.findings import Factor, Kind
from camboard.stability.observations import Symptom
from camboard.stability.spread import ROUNDING
from camboard.util.arrays import Array, relative_gap

BEFORE_THE_MODEL = "the code before the model"


@dataclass(frozen=True)
class Divergence:
    """One place at which two launches differ, and the factor that is to blame for it."""

    factor: Factor
    position: int  # of the event in the first launch's log
    event: Event = field(compare=False)
    place: str  # the module or transform to name, or words such as "the code before the model"
    line: str  # where the script made or called it, as file:line; empty if that is not known


def symptom_at(found: Sequence[Divergence], kind: Kind, evidence: str, proved: bool) -> Symptom:
    """A symptom that names each of these places and lines once."""
    where = tuple(dict.fromkeys(divergence.place for divergence in found))
    lines = tuple(dict.fromkeys(divergence.line for divergence in found if divergence.line))
    return Symptom(kind, where, evidence, proved=proved, lines=lines)


def relevant_events(log: Log) -> dict[int, Event]:
    """The events to compare, by their position in the log.

    Calls on noise or zeros, as are made to find a model's shapes, do not count unless the script makes no other.
    """
    real = any(event.image and not event.placeholder for event in log.events)
    return {at: event for at, event in enumerate(log.events) if not (real and event.placeholder)}


def gap(first: list[Array], second: list[Array]) -> float:
    """The largest relative difference between two lists of fingerprints. It is infinite if their lengths differ."""
    return max(map(relative_gap, first, second), default=0.0) if len(first) == len(second) else float("inf")


def output_gap(first: Log, second: Log) -> float:
    """How far apart the outputs of the script's model calls are. It is infinite if the logs' lengths differ."""
    if len(first.events) != len(second.events):
        return float("inf")
    outer = {at: event for at, event in relevant_events(first).items() if event.parent is None}
    pairs = ((event, second.events[at]) for at, event in outer.items())
    return max(gap(ours.outputs, theirs.outputs) for ours, theirs in pairs if not _of_other_classes(ours, theirs))


def _of_other_classes(ours: Event, theirs: Event) -> bool:
    """Whether these are the scores of two classes. They differ for that reason alone, which is not the model's."""
    return bool(ours.target and theirs.target and ours.target != theirs.target)


def divergences(first: Log, second: Log) -> list[Divergence]:
    """The places at which a difference between the launches arises, and not those that merely pass one on.

    These are each module whose weights differ, whatever made an image differ before it reached the model, and at most
    one place in the forward pass that gave another output for the same input and weights.
    """
    ours, theirs = relevant_events(first), second.events
    # The logs can be compared only as far as both launches called the same modules in the same order.
    mismatches = (at for at, event in ours.items() if at >= len(theirs) or theirs[at].module != event.module)
    common = next(mismatches, len(theirs))
    events = {at: event for at, event in ours.items() if at < common and not _of_other_classes(event, theirs[at])}

    def differs(at: int, side: str) -> bool:
        return gap(getattr(events[at], side), getattr(theirs[at], side)) > ROUNDING

    def divergence(factor: Factor, at: int, place: str | None = None, line: str | None = None) -> Divergence:
        event = first.events[at]
        return Divergence(factor, at, event, place or event.module, line or event.made_at)

    found = [divergence("weights", at) for at, event in events.items() if event.weights != theirs[at].weights]

    # An image that differs is blamed on the preprocessing steps that gave another output for the same input.
    images = [at for at, event in events.items() if event.image and differs(at, "inputs")]
    steps = [step for at, event in events.items() for step in _random_steps(event.steps, theirs[at].steps)]
    for at in images:
        named = [divergence("input", at, step.module, step.made_at) for step in steps]
        found += named or [divergence("input", at, BEFORE_THE_MODEL, events[at].called_at)]

    first_known = min((known.position for known in found), default=len(first.events))
    # Only up to the first known difference can an output be judged: after it, inputs differ anyway.
    judged = [at for at, event in events.items() if at < first_known]
    first_changed_input = next((at for at in judged if differs(at, "inputs")), None)
    # A call's output differs whenever something within it does, so only an innermost call is blamed.
    enclosing = _enclosing(first, first_changed_input) | _enclosing(first, first_known)
    suspects = [at for at in judged if differs(at, "outputs") and not differs(at, "inputs") and at not in enclosing]
    culprit = next((at for at in suspects if not any(events[inner].parent == at for inner in suspects)), None)
    if culprit is None and (first_changed_input is not None or common < min(first_known, len(first.events))):
        # No module made the difference, so it arose in the code between modules, which is the enclosing call's.
        at = common if first_changed_input is None else first_changed_input
        culprit = first.events[at].parent
        if culprit is None:
            event = first.events[at]
            return [*found, divergence("forward", at, f"the code before {event.module}", event.called_at)]
    return found if culprit is None else [*found, divergence("forward", culprit)]


def _random_steps(ours: Sequence[Event], theirs: Sequence[Event]) -> list[Event]:
    """The steps that made something else of the same image, or else the first that only one of the launches ran."""
    found: list[Event] = []
    for one, other in itertools.zip_longest(ours, theirs):
        if not one or not other or one.module != other.module:
            return found or list(filter(None, [one, other]))
        if gap(one.outputs, other.outputs) > ROUNDING >= gap(one.inputs, other.inputs):
            found.append(one)
    return found


def _enclosing(log: Log, position: int | None) -> set[int]:
    """The positions of all the calls that the call at this position lies within."""
    parent = log.events[position].parent if position is not None and position < len(log.events) else None
    return set() if parent is None else {parent} | _enclosing(log, parent)
