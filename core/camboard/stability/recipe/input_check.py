"""Does preprocessing the photo again move the map?"""

from collections.abc import Sequence

import numpy as np

from camboard.data.input_values import InputValues
from camboard.models.inputs.given import GivenPreprocess, callable_name
from camboard.stability.observations import FactorResult, Pattern, Symptom
from camboard.stability.recipe.baseline import Baseline
from camboard.stability.recipe.reruns import Run
from camboard.stability.recipe.setup import spread_of_runs
from camboard.stability.recipe.transforms import TRIES, random_steps

_ENOUGH_RARE_INPUTS = 3


def check_input(baseline: Baseline, runs: Sequence[Run]) -> FactorResult:
    """Compares the maps of each run's input with the model held, and names the transforms that are random."""
    maps = [run.input_alone or baseline.maps for run in runs]
    preprocess = baseline.input.preprocess
    if baseline.input.photo.tensor:
        return FactorResult(remark="it was given a tensor", tested=False)
    if not isinstance(preprocess, GivenPreprocess):  # camboard's own preprocessing is never random
        return FactorResult(spread=spread_of_runs(maps))
    if not any(map(baseline.differs, maps)):  # a rare transform may not have struck yet, and inputs are cheap
        maps += [baseline.rerun(input_values=values) for values in _rare_inputs(baseline, len(runs))]
    spread = spread_of_runs(maps)
    if not any(map(baseline.differs, maps)):
        return FactorResult(spread=spread)
    steps = random_steps(preprocess.function, preprocess.argument(baseline.input.photo.image))
    where = tuple(steps or [callable_name(preprocess.function)])
    between_launches = not steps and all(run.fresh_process for run in runs if run.input_alone)
    evidence = f"With the model and its randomness held, preprocessing again gives {spread}."
    pattern: Pattern = "between launches" if between_launches else "usual"
    return FactorResult(Symptom("input", where, evidence, spread, pattern, facts=_plain_steps(baseline, preprocess)))


def _plain_steps(baseline: Baseline, preprocess: GivenPreprocess) -> dict[str, str]:
    """The size and, if it is known, the normalisation for a preprocess without the random steps, as code."""
    height, width = baseline.input.tensor.shape[1:]
    steps = getattr(preprocess.function, "transforms", None)
    facts = {"height": str(height), "width": str(width)}
    if isinstance(steps, list | tuple) and any(type(step).__name__ == "ToTensor" for step in steps):
        own = [step for step in steps if type(step).__name__ == "Normalize"]
        facts["normalise"] = "".join(f", T.Normalize({_rounded(one.mean)}, {_rounded(one.std)})" for one in own)
    return facts


def _rounded(numbers: object) -> list[float]:
    return [round(number, 6) for number in np.ravel(np.asarray(numbers, float)).tolist()]


def _rare_inputs(baseline: Baseline, first_run: int) -> list[InputValues]:
    """A few inputs that differ from the first run's, from many further runs of the preprocess alone."""
    found: list[InputValues] = []
    for run in range(first_run, first_run + TRIES):
        values = baseline.setup.prepare(baseline.model, run).values
        if len(found) < _ENOUGH_RARE_INPUTS and baseline.is_other_input(values):
            found.append(values)
    return found
