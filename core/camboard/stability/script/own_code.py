"""Finds what changes in a script's own code once its model repeats: the class that it explains, or the heatmap."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from camboard.models.observer.log import Log, Output, ReplayPlan
from camboard.stability.fixes.mends import unordered
from camboard.stability.fixes.user_code import UserCode
from camboard.stability.observations import Symptom
from camboard.stability.script.launches import Launcher
from camboard.util.arrays import relative_gap
from camboard.util.text import listed

SEEDED_LAUNCHES = 3
_TOLERANCE = 1e-2  # the relative gap up to which two maps count as the same; a step of 8 bits is well within it


def targets_of(log: Log) -> list[tuple[int, ...]]:
    """The classes that each backward pass was for, where that could be told."""
    return [event.target for event in log.events if event.target and not event.placeholder]


def targets_differ(first: Log, second: Log) -> bool:
    """Whether the two launches explained other classes."""
    ours, theirs = targets_of(first), targets_of(second)
    return len(ours) == len(theirs) and ours != theirs


def differing_outputs(first: Log, second: Log) -> list[int]:
    """The positions in `outputs` at which the launches' heatmaps differ. It is all of them if their numbers differ."""

    def differ(ours: Output, theirs: Output) -> bool:
        # The fingerprint sees fine detail, and the small picture a change in one small place.
        gaps = relative_gap(ours.fingerprint, theirs.fingerprint), relative_gap(ours.picture, theirs.picture)
        return max(gaps) > _TOLERANCE

    if len(first.outputs) != len(second.outputs):
        return list(range(max(len(first.outputs), len(second.outputs))))
    return [at for at, pair in enumerate(zip(first.outputs, second.outputs, strict=True)) if differ(*pair)]


def check_own_code(logs: Sequence[Log], plan: ReplayPlan, code: UserCode, launch: Launcher | None) -> Symptom | None:
    """The symptom, if the class or the heatmap differs between these launches, in which the model repeats.

    `plan` is what they held. With a `launch`, experiments show whether seeds or the order of sets decide it.
    """
    first, *others = logs
    if other := next((log for log in others if targets_differ(first, log)), None):
        pairs = zip(targets_of(first), targets_of(other), strict=True)
        at = next(at for at, (ours, theirs) in enumerate(pairs) if ours != theirs)
        classes = dict.fromkeys("/".join(map(str, own[at])) for own in map(targets_of, logs) if at < len(own))
        line = [event.called_at for event in first.events if event.target and not event.placeholder][at]
        evidence = "Every model call repeated, yet the gradient was taken of another class."
        facts = {"classes": f"number {listed(classes)}"}
        symptom = Symptom("target", ("the choice of the class",), evidence, lines=(line,), facts=facts, proved=False)
        differ: Callable[[Log, Log], object] = targets_differ
    elif other := next((log for log in others if differing_outputs(first, log)), None):
        at = min(differing_outputs(first, other)[0], max(0, len(first.outputs) - 1))
        output = (first.outputs or other.outputs)[at]
        evidence = f"Every model call repeated, yet the heatmap differed as it left through {output.how}."
        lines: tuple[str, ...] = (output.line,) if output.line else ()
        symptom = Symptom("method", ("the code after the model",), evidence, lines=lines, proved=False)
        differ = differing_outputs
    else:
        return None
    if launch is None:
        return replace(symptom, pattern="own sampling", generators=tuple(first.generators))
    seeded = replace(plan, seeded=True)
    ours, theirs = launch(seeded, first.hash_seed), launch(seeded, other.hash_seed)
    if not differ(ours, theirs):
        shown = " With the random generators seeded, two more launches agreed."
        used = first.generators or first.generators_ever
        return replace(symptom, evidence=evidence + shown, pattern="own sampling", proved=True, generators=tuple(used))
    if differ(ours, launch(seeded, first.hash_seed)):
        return replace(symptom, pattern="not seeded")
    shown = " Seeds made no difference. With Python's order of sets held too, two more launches agreed."
    lines = tuple(dict.fromkeys([*map(code.place, unordered(code)[:2]), *symptom.lines]))
    return replace(symptom, evidence=evidence + shown, pattern="between launches", proved=True, lines=lines)
