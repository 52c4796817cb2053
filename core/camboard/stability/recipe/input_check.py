"""Does preprocessing the photo again move the map?"""

from collections.abc import Sequence

from camboard.models.given_preprocess import GivenPreprocess, InputValues, callable_name
from camboard.stability.observations import FactorResult, Symptom
from camboard.stability.recipe.baseline import Baseline
from camboard.stability.recipe.reruns import Run
from camboard.stability.recipe.setup import spread_of_runs
from camboard.stability.recipe.transforms import TRIES, random_steps

_ENOUGH_RARE_INPUTS = 3


def check_input(baseline: Baseline, runs: Sequence[Run]) -> FactorResult:
    """Compares the maps of each run's input with the model held, and names the transforms that are random."""
    maps = [run.input_alone or baseline.maps for run in runs]
    preprocess = baseline.input.preprocess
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
    return FactorResult(Symptom("input", where, evidence, spread, "between launches" if between_launches else "usual"))


def _rare_inputs(baseline: Baseline, first_run: int) -> list[InputValues]:
    """A few inputs that differ from the first run's, from many further runs of the preprocess alone."""
    found: list[InputValues] = []
    for run in range(first_run, first_run + TRIES):
        values = baseline.setup.prepare(baseline.model, run).values
        if len(found) < _ENOUGH_RARE_INPUTS and baseline.input.differs_from(values):
            found.append(values)
    return found
