"""Runs every test on each cell of a result, and ranks the cells that can be compared."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from camboard.errors import InputError
from camboard.evidence.faithfulness import FaithfulnessTest
from camboard.evidence.preconditions import check_model, is_by_log_odds
from camboard.evidence.redraw import Redraw
from camboard.evidence.sanity import class_likeness, randomisation
from camboard.evidence.sensitivity import sensitivity
from camboard.evidence.verdict import VERDICTS, CellEvidence
from camboard.explain.cell import Cell
from camboard.explain.comparison import Load
from camboard.explain.explainer import Explainer
from camboard.explain.result import Result, eval_mode_notice
from camboard.models.tracing.structure import NO_FIXED_PLACE
from camboard.util.cache import Entry, TensorCache
from camboard.util.display import ShowsItself, dataframe
from camboard.util.progress import Progress, part_of, silent
from camboard.util.user_code import users_traceback

if TYPE_CHECKING:
    import pandas as pd

# Is called with each map's evidence as soon as its verdict is known. Its occlusion figures are still NaN then.
OnVerdict = Callable[[CellEvidence], None]
# For each cell, in order: its likeness after each step of the randomisation, for another class, and after each change.
_Redrawn = tuple[dict[str, list[float]], list[float | None], dict[str, list[float]]]


@dataclass(eq=False, repr=False)
class Evidence(ShowsItself):
    """The outcome of the tests for a whole result, as `camboard.assess` returns it."""

    result: Result
    ranked: list[CellEvidence] = field(default_factory=list)  # each of the `groups` in turn
    untested: dict[str, str] = field(default_factory=dict)  # by a cell's title or a model's name, why it was left out

    def __repr__(self) -> str:
        passing = sum(not found.flags for found in self.ranked)
        head = f"<Evidence: {passing} of {len(self.ranked)} maps are endorsed; {len(self.untested)} not tested>"
        lines = [f"{one.cell.title}: {one.sentence}" for one in self.ranked[:3]]
        lines += [self.untested.get(name) or eval_mode_notice(name) for name in self.to_diagnose]
        return "\n  ".join([head, *lines])

    @property
    def groups(self) -> list[list[CellEvidence]]:
        """The maps of each model and class, best first. Only these can be ranked against one another.

        Faithfulness is on another scale for each model and class.
        """
        return [list(group) for _, group in groupby(self.ranked, lambda one: (one.cell.model, one.cell.class_slot))]

    @property
    def to_diagnose(self) -> list[str]:
        """The models whose maps may be random, or not those that their owner's own code would get."""
        return [name for name, run in self.result.runs.items() if name in self.untested or run.left_in_training_mode]

    @property
    def recommended(self) -> dict[str, CellEvidence | None]:
        """Each tested model's best endorsed map, whose layer and method are the ones to use. None if it has none."""
        return {
            model: next((one for one in self.ranked if one.cell.model == model and not one.flags), None)
            for model in self.result.runs
            if any(one.cell.model == model for one in self.ranked)
        }

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each tested map, in the order of `ranked`, with its measurements, verdict and flags."""
        return dataframe(
            [
                found.cell.as_row()
                | {name: getattr(found, name).score for name in ("faithfulness", "random", "centre")}
                | {"margin": found.margin, "randomised": next(reversed(found.randomised.values()), None)}
                | {
                    "other_class": found.other_class,
                    "steadiness": min(found.sensitivity.values()),
                    "road": found.road,
                    "verdict": found.verdict,
                    "flags": found.flags,
                }
                for found in self.ranked
            ]
        )


def gather_evidence(
    result: Result,
    load: Load,
    cache: TensorCache | None = None,
    progress: Progress = silent,
    on_verdict: OnVerdict | None = None,
) -> Evidence:
    """Tests every map of a result, and ranks those of each model and class.

    `load` must give the models with the weights that made the result. A model that fails `check_model` is listed as
    untested, and so is a blank map.
    """
    evidence, study = Evidence(result), result.study
    recipes = {recipe.name: recipe for recipe in study.recipes}
    groups = [list(cells) for _, cells in groupby(result.cells, lambda cell: (cell.model, cell.class_slot))]
    tested: list[list[CellEvidence]] = []
    for at, cells in enumerate(groups):
        model_name = cells[0].model
        explainer = Explainer(load(recipes[model_name]).serving(study.question.needs), cells[0].input, cache)
        try:
            with users_traceback(f"Running {model_name}"):
                check_model(explainer, result.runs[model_name], result.short_names[model_name])
                step = part_of(progress, at / len(groups), (at + 1) / len(groups))
                tested.append(sorted(_assess(explainer, cells, study.question.seed, step, on_verdict), key=_rank))
            evidence.untested |= {cell.title: cell.note or NO_FIXED_PLACE for cell in cells if cell.note or cell.seen}
        except InputError as error:
            evidence.untested[model_name] = str(error)
    # Groups with something to recommend come first, and those of a class that the model does not see come last.
    in_order = sorted(filter(None, tested), key=lambda group: (bool(group[0].flags), not group[0].sees_class))
    evidence.ranked = [found for group in in_order for found in group]
    return evidence


def _rank(found: CellEvidence) -> tuple[int, float]:
    return VERDICTS.index(found.verdict), -found.margin


def _assess(
    explainer: Explainer, cells: list[Cell], seed: int, progress: Progress, on_verdict: OnVerdict | None
) -> list[CellEvidence]:
    """Runs every test on one model's cells for one class. It leaves out those that cannot be tested."""
    model_name, done = cells[0].model, 0.0

    def report(task: str, share: float | None = None) -> None:
        nonlocal done
        done = done if share is None else share
        progress(f"{model_name}: {task}", done)

    if not (tested := [at for at, cell in enumerate(cells) if not cell.note and not cell.seen]):
        return []
    randomised, other_class, sensitive = _redrawn(explainer, cells, seed, report)
    report("a random map and a centred blob", 0.3)
    test = FaithfulnessTest(explainer, cells[0].target, is_by_log_odds(cells[0]))
    random, centre, _ = baselines = test.baselines()
    # The deepest maps are the likeliest to be used. No verdict rests on occlusion, so that comes last.
    found: dict[int, CellEvidence] = {}
    in_a_part = 0.0
    for at in sorted(tested, key=lambda at: cells[at].depth):
        report("deleting and inserting pixels", 0.55 + 0.35 * len(found) / len(tested))
        measured = test.measure(cells[at].map, cells[at].window)
        in_a_part = max(in_a_part, test.best_part(measured))
        found[at] = CellEvidence(
            cells[at],
            measured,
            *baselines,
            test.road(cells[at].map, cells[at].window),
            {step: values[at] for step, values in randomised.items()},
            other_class[at],
            {change: values[at] for change, values in sensitive.items()},
            in_a_part,
            explainer.structure.lacks_gradients,
        )
        if on_verdict:
            on_verdict(found[at])
    report("hiding each square", 0.9)
    of_random, of_centre = test.baseline_occlusions()
    random, centre = replace(random, occlusion=of_random), replace(centre, occlusion=of_centre)
    for at, one in found.items():
        measured = replace(one.faithfulness, occlusion=test.occlusion(one.cell.map, one.cell.window))
        found[at] = replace(one, faithfulness=measured, random=random, centre=centre, in_a_part=in_a_part)
    return [found[at] for at in tested]


def _redrawn(explainer: Explainer, cells: list[Cell], seed: int, report: Callable[..., None]) -> _Redrawn:
    """The outcome of the tests that make the maps again, from the cache if it is there."""
    redraw = Redraw(explainer, cells, seed, lambda task, _: report(task))

    def run() -> Entry:
        report("randomising the weights", 0)
        randomised = {} if explainer.structure.lacks_gradients else dict(randomisation(explainer, cells, redraw))
        other_class = class_likeness(explainer, cells, redraw)
        report("changing the image slightly", 0.15)
        found = randomised, other_class, dict(sensitivity(explainer, cells, redraw))
        return {"json": np.frombuffer(json.dumps(found).encode(), np.uint8)}

    # The small changes are made to the photo, so its preprocess counts too, and a user's own has no key.
    preprocess = explainer.input.preprocess.key
    asked = tuple((cell.layer, cell.method) for cell in cells), cells[0].target.key, seed
    name = "redrawn", *asked, explainer.input.photo.key, preprocess
    entry = explainer.known.result(name, run) if preprocess else run()
    randomised, other_class, sensitive = json.loads(entry["json"].tobytes())
    return randomised, other_class, sensitive
