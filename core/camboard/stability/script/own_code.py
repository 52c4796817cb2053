"""Finds what changes in a script's own code once its model repeats: the class that it explains, or the heatmap."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from camboard.models.observer.log import Log, Output, ReplayPlan
from camboard.models.observer.notebook import code_cells
from camboard.stability.observations import Symptom
from camboard.stability.script.launches import Launcher
from camboard.util.arrays import relative_gap
from camboard.util.text import listed
from camboard.util.user_code import CELL_MARK, place_in_code

SEEDED_LAUNCHES = 3
_TOLERANCE = 1e-2  # the relative gap up to which two maps count as the same; a step of 8 bits is well within it
_STRING_OR_COMMENT = re.compile(r"f?([\"']).*?\1|#.*")
_MAKES_A_SET = re.compile(r"\b(set|frozenset|hash)\(|(?<![\"'\w])\{[^{}:]+\}")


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


def check_own_code(logs: Sequence[Log], plan: ReplayPlan, script: Path, launch: Launcher | None) -> Symptom | None:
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
    lines = tuple(dict.fromkeys([*_lines_with_sets(script), *symptom.lines]))
    return replace(symptom, evidence=evidence + shown, pattern="between launches", proved=True, lines=lines)


def _lines_with_sets(script: Path) -> list[str]:
    """The script's first few lines that seem to make a set or a hash."""
    if script.suffix == ".ipynb":
        sources = {f"{script}{CELL_MARK}{number}": cell for number, cell in enumerate(code_cells(script), 1)}
    else:
        sources = {str(script): script.read_text("utf-8", "replace")}
    lines = ((name, at, line) for name, source in sources.items() for at, line in enumerate(source.splitlines(), 1))
    code = ((name, at, _STRING_OR_COMMENT.sub("0", line)) for name, at, line in lines)
    return [place_in_code(name, at) for name, at, line in code if _MAKES_A_SET.search(line)][:2]
