"""Where two launches of a script part, read from their logs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from camboard.models.observer.log import Event, Log
from camboard.stability.findings import Factor, Kind
from camboard.stability.observations import Symptom
from camboard.stability.spread import ROUNDING
from camboard.util.arrays import Array, relative_gap


@dataclass(frozen=True)
class Divergence:
    factor: Factor
    position: int  # in the log
    event: Event = field(compare=False)
    place: str
    line: str


def symptom_at(found: Sequence[Divergence], kind: Kind, evidence: str, proved: bool) -> Symptom:
    """A symptom that names each of these places and lines once."""
    where = tuple(dict.fromkeys(divergence.place for divergence in found))
    lines = tuple(dict.fromkeys(divergence.line for divergence in found if divergence.line))
    return Symptom(kind, where, evidence, proved=proved, lines=lines)


def relevant(log: Log) -> dict[int, Event]:
    """By position. Calls on noise or zeros do not count, unless the script makes no other."""
    real = any(event.image and not event.placeholder for event in log.events)
    return {at: event for at, event in enumerate(log.events) if not (real and event.placeholder)}


def gap(first: list[Array], second: list[Array]) -> float:
    return max(map(relative_gap, first, second), default=0.0) if len(first) == len(second) else float("inf")


def output_gap(first: Log, second: Log) -> float:
    """How far apart the outputs of the script's model calls are."""
    if len(first.events) != len(second.events):
        return float("inf")
    outer = {at: event for at, event in relevant(first).items() if event.parent is None and not event.step}
    return max(gap(event.outputs, second.events[at].outputs) for at, event in outer.items())


def pictures_differ(first: Log, second: Log) -> bool:
    return any(relative_gap(a, b) > 1e-2 for a, b in zip(first.pictures, second.pictures, strict=False))


def divergences(first: Log, second: Log) -> list[Divergence]:
    ours, theirs = relevant(first), second.events
    common = next((at for at, e in ours.items() if at >= len(theirs) or theirs[at].module != e.module), len(theirs))
    events = {at: event for at, event in ours.items() if at < common}

    def differs(at: int, side: str) -> bool:
        return gap(getattr(events[at], side), getattr(theirs[at], side)) > ROUNDING

    def divergence(factor: Factor, at: int, place: str | None = None, line: str | None = None) -> Divergence:
        event = first.events[at]
        return Divergence(factor, at, event, place or event.module, line or event.made_at)

    found = [divergence("weights", at) for at, event in events.items() if event.weights != theirs[at].weights]
    images = [at for at, event in events.items() if event.image and differs(at, "inputs")]
    steps = [e for at, e in events.items() if e.step and differs(at, "outputs") and not differs(at, "inputs")]
    for at in images:
        named = [divergence("input", at, step.module, step.made_at) for step in steps]
        found += named or [divergence("input", at, "the code before the model", events[at].called_at)]
    first_known = min((known.position for known in found), default=len(first.events))
    # Only up to the first known difference can an output be judged: after it, inputs differ anyway.
    judged = [at for at, event in events.items() if at < first_known and not event.step]
    moved_in = next((at for at in judged if differs(at, "inputs")), None)
    enclosing = _enclosing(first, moved_in) | _enclosing(first, first_known)
    moved_out = [at for at in judged if differs(at, "outputs") and not differs(at, "inputs") and at not in enclosing]
    culprit = next((at for at in moved_out if not any(events[inner].parent == at for inner in moved_out)), None)
    if culprit is None and (moved_in is not None or common < min(first_known, len(first.events))):
        at = common if moved_in is None else moved_in
        culprit = first.events[at].parent
        if culprit is None:
            return [
                *found,
                divergence("forward", at, f"the code before {first.events[at].module}", first.events[at].called_at),
            ]
    return found if culprit is None else [*found, divergence("forward", culprit)]


def _enclosing(log: Log, position: int | None) -> set[int]:
    parent = log.events[position].parent if position is not None and position < len(log.events) else None
    return set() if parent is None else {parent} | _enclosing(log, parent)
