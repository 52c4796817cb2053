"""Runs every test on each cell of a result, ranks the cells, and puts each failed test into a plain sentence.

Throughout, r is the correlation between a map and the same map made again after some change, where 1 is identical.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING

from camboard.errors import InputError
from camboard.evidence.faithfulness import Faithfulness, FaithfulnessTest
from camboard.evidence.redraw import Redraw
from camboard.evidence.sanity import class_likeness, randomisation
from camboard.evidence.sensitivity import sensitivity
from camboard.explain.cell import Cell
from camboard.explain.comparison import Load
from camboard.explain.explainer import Explainer
from camboard.explain.result import Result
from camboard.util.display import ShowsItself, dataframe
from camboard.util.progress import Progress, part_of, silent
from camboard.util.user_code import users_traceback

if TYPE_CHECKING:
    import pandas as pd

UNCHANGED = 0.8  # r above which a map has not responded to random weights or another class
FRAGILE = 0.7  # r below which it has responded to a change that should not matter


@dataclass(frozen=True, eq=False)
class CellEvidence:
    """The outcome of every test for one cell's map. `flags` says in words which tests it failed."""

    cell: Cell
    faithfulness: Faithfulness
    random: Faithfulness  # what random maps achieve for the same model and class
    centre: Faithfulness  # likewise for a centred blob
    randomised: dict[str, float]  # r after shuffling the head, then each stage too, from the top down
    other_class: float | None  # r with the map of the least likely other class; None unless it is a classifier's
    sensitivity: dict[str, float]  # r after each small change to the image

    def __repr__(self) -> str:
        return f"<CellEvidence for {self.cell.title}: {self.sentence}>"

    @property
    def margin(self) -> float:
        """By how much the map's faithfulness beats the better of a random map and a centred blob."""
        return self.faithfulness.score - max(self.random.score, self.centre.score)

    @property
    def flags(self) -> list[str]:
        """A sentence for each test that the map failed. It is empty if the map passed them all."""
        return list(self._flags())

    def _flags(self) -> Iterator[str]:
        for name, baseline in (("a random map", self.random), ("a centred blob", self.centre)):
            if self.faithfulness.score <= baseline.score:
                yield f"It does not beat {name} ({self.faithfulness.score:.2f} against {baseline.score:.2f})."
        if self.randomised and (last := list(self.randomised.values())[-1]) > UNCHANGED:
            yield f"It stays the same with random weights (r = {last:.2f}), so it shows the image, not the model."
        if self.other_class is not None and self.other_class > UNCHANGED:
            yield f"It ignores the class: the least likely one gives the same map (r = {self.other_class:.2f})."
        worst = min(self.sensitivity, key=self.sensitivity.__getitem__)
        if self.sensitivity[worst] < FRAGILE:
            yield f"It is fragile: {_CHANGES[worst]} moves it to r = {self.sensitivity[worst]:.2f}."

    @property
    def sentence(self) -> str:
        """The verdict on the map as one piece of text: its flags, or that it passes every check."""
        left_out = " The check against another class needs a classifier." if self.other_class is None else ""
        return (" ".join(self.flags) or "It passes every check.") + left_out


# What a sentence calls each of the changes in sensitivity.py.
_CHANGES = {
    "JPEG": "saving as JPEG",
    "noise": "faint noise",
    "shift": "a small shift",
    "flip": "mirroring the image",
    "resize filter": "another resize filter",
}


@dataclass(eq=False, repr=False)
class Evidence(ShowsItself):
    """The outcome of the tests for a whole result, as `camboard.assess` returns it."""

    result: Result
    ranked: list[CellEvidence] = field(default_factory=list)  # fewest flags first, then by margin
    untested: dict[str, str] = field(default_factory=dict)  # by a cell's title or a model's name, why it was left out

    def __repr__(self) -> str:
        passing = sum(not found.flags for found in self.ranked)
        head = f"<Evidence: {passing} of {len(self.ranked)} maps pass every check; {len(self.untested)} not tested>"
        return "\n".join(
            [head, *(f"  {at}. {one.cell.title}: {one.sentence}" for at, one in enumerate(self.ranked[:3], 1))]
        )

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each tested map, best first, with its measurements and flags."""
        return dataframe(
            [
                found.cell.as_row()
                | {name: getattr(found, name).score for name in ("faithfulness", "random", "centre")}
                | {"margin": found.margin, "randomised": next(reversed(found.randomised.values()), None)}
                | {
                    "other_class": found.other_class,
                    "steadiness": min(found.sensitivity.values()),
                    "flags": found.flags,
                }
                for found in self.ranked
            ]
        )


def gather_evidence(result: Result, load: Load, progress: Progress = silent) -> Evidence:
    """Tests every map of a result, and ranks them with the most believable first.

    `load` must give the models with the weights that made the result. A model whose weights differ, or whose runs do
    not repeat, is listed as untested, and so is a blank map.
    """
    evidence, study = Evidence(result), result.study
    recipes = {recipe.name: study.question.applied_to(recipe) for recipe in study.recipes}
    groups = [list(cells) for _, cells in groupby(result.cells, lambda cell: (cell.model, cell.class_slot))]
    for at, cells in enumerate(groups):
        model_name = cells[0].model
        explainer = Explainer(load(recipes[model_name]), cells[0].input)
        try:
            with users_traceback(f"Running {model_name}"):
                if result.runs[model_name].record.weights not in (None, explainer.model.weights_digest):
                    raise InputError("Built again, it has other weights. Diagnose it first.")
                if not explainer.repeats():
                    raise InputError("It answers differently on each run, which would pass for sensitivity.")
                step = part_of(progress, at / len(groups), (at + 1) / len(groups))
                evidence.ranked += _assess(explainer, cells, study.question.seed, step)
            evidence.untested |= {cell.title: cell.note for cell in cells if cell.note}
        except InputError as error:
            evidence.untested[model_name] = str(error)
    evidence.ranked.sort(key=lambda found: (len(found.flags), -found.margin))
    return evidence


def _assess(explainer: Explainer, cells: list[Cell], seed: int, progress: Progress) -> list[CellEvidence]:
    """Runs every test on one model's cells for one class. Blank cells are left out of what it returns."""
    model_name, done = cells[0].model, 0.0

    def report(task: str, share: float) -> None:
        nonlocal done
        done = share
        progress(f"{model_name}: {task}", done)

    redraw = Redraw(explainer, cells, seed, lambda task, _: progress(f"{model_name}: {task}", done))
    report("deleting and inserting pixels", 0)
    test, faithful = FaithfulnessTest(explainer, cells[0].target), {}
    for at, cell in enumerate(cells):
        report("deleting and inserting pixels", 0.4 * at / len(cells))
        if not cell.note:
            faithful[at] = test.measure(cell.map, cell.window)
    report("a random map and a centred blob", 0.4)
    baselines = test.random, test.centre
    report("randomising the weights", 0.7)
    randomised = dict(randomisation(explainer, cells, redraw))
    other_class = class_likeness(explainer, cells, redraw)
    report("changing the image slightly", 0.85)
    sensitive = dict(sensitivity(explainer, cells, redraw))
    return [
        CellEvidence(
            cells[at],
            measured,
            *baselines,
            {step: values[at] for step, values in randomised.items()},
            other_class[at],
            {change: values[at] for change, values in sensitive.items()},
        )
        for at, measured in faithful.items()
    ]
