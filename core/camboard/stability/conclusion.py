"""From what a diagnosis saw to what it says. Recipes and scripts are judged by these same rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from camboard.stability.findings import FACTORS, Factor, FactorCheck, Finding, Kind
from camboard.stability.observations import FactorResult, Observations, Symptom, symptoms_of
from camboard.util.display import ShowsItself, dataframe
from camboard.util.text import listed

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1

_WORDING: dict[Kind, str] = {
    "weights": "each build gives {where} different weights",
    "input": "{where} gave the model a different input each time",
    "forward": "{where} gave different outputs for the same input",
    "kernels": "the arithmetic is not repeatable ({where})",
    "method": "{where} draws random samples",
    "untrained": "a seed pins the weights of {where}, which nobody trained",
    "batch-statistics": "BatchNorm is in training mode ({where}), so it normalises with this one image's statistics",
}
_METHOD_FIX = 'camboard.compare(image, models, methods=["{where}"], seed=0)  # or use gradcam++, which does not sample'
_SAMPLING_FIX = "rng = np.random.default_rng(0)  # seed, or remove, the sampling in the CAM code"
_SETTING_FIX = "# Weights do not explain it: {where} gets a random setting when it is made. Give it a constant."
_LAUNCH_FIX = (
    "# It differs only between launches: look for the order of a set or a folder, hash(), or the clock.\n"
    "names = sorted(names)"
)
_TRAINING_FIX = "# Train once and save the weights. Then load them wherever you draw a heatmap."


@dataclass(frozen=True, eq=False, repr=False)
class Conclusion(ShowsItself):
    """The answer to "why does my heatmap change?", for a script or a recipe."""

    name: str  # of the model or the script
    verdict: str  # the answer in a sentence or two
    causes: list[Finding]  # what makes the map change between runs
    warnings: list[Finding]  # faults that repeat exactly, and so make it wrong without making it change
    stages: list[FactorCheck]  # the status of each of the five factors
    notes: list[str]  # what was not tested, or is left unexplained

    def __repr__(self) -> str:
        return f"<Diagnosis of {self.name}>\n  {self.verdict}"

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each of the five factors: whether it is a cause, and if so where, and the fix."""
        causes = {cause.kind: {"where": [*cause.where, *cause.lines], "fix": cause.fix} for cause in self.causes}
        return dataframe(
            [
                {"factor": check.stage, "status": check.status, "detail": check.detail}
                | causes.get(check.stage, {"where": None, "fix": None})
                for check in self.stages
            ]
        )

    @property
    def stable(self) -> bool:
        """Whether the map repeats. A stable map can still have warnings."""
        return not self.causes

    def as_json(self) -> dict[str, Any]:
        """The content of diagnosis.json."""
        return {
            "format": FORMAT,
            "name": self.name,
            "stable": self.stable,
            "verdict": self.verdict,
            "causes": [cause.as_json() for cause in self.causes],
            "warnings": [warning.as_json() for warning in self.warnings],
            "stages": [vars(check) for check in self.stages],
            "notes": self.notes,
        }


def conclude(seen: Observations) -> Conclusion:
    """Words each symptom and gives its fix, sets each factor's status, and writes the verdict."""
    symptoms = symptoms_of(seen.factors)
    if seen.difference.beyond_rounding and not symptoms:  # runs that differ are never called stable
        evidence = (
            f"The runs differ ({seen.difference.description}), but no factor did it alone. "
            "It may strike rarely: try more runs."
        )
        symptoms = [Symptom("forward", (seen.root_name,), evidence, pattern="not located", proved=False)]
    causes = [_finding(symptom, seen) for symptom in symptoms]
    warnings = [_finding(fault, seen) for fault in seen.faults]
    checks = [_check(factor, seen.factors[factor], causes) for factor in FACTORS]
    return Conclusion(seen.name, _verdict(causes, warnings, seen), causes, warnings, checks, list(seen.notes))


def _finding(symptom: Symptom, seen: Observations) -> Finding:
    wording, fix = _wording_and_fix(symptom, seen)
    if symptom.kind == "weights" and seen.trains:
        wording, fix = "each run trains {where} to different weights", f"{_TRAINING_FIX}\n{fix.splitlines()[0]}"
    return Finding(
        kind=symptom.kind,
        where=symptom.where,
        wording=wording,
        fix=fix.replace("{where}", listed(symptom.where, 3)),
        evidence=symptom.evidence,
        spread=symptom.spread,
        proved=symptom.proved,
        lines=symptom.lines,
    )


def _wording_and_fix(symptom: Symptom, seen: Observations) -> tuple[str, str]:
    usual, advice = _WORDING[symptom.kind], seen.advice
    match symptom.pattern:
        case "between launches":
            return "{where} works differently in each launch" if symptom.kind == "forward" else usual, _LAUNCH_FIX
        case "random setting":
            return "each build sets up {where} differently", _SETTING_FIX
        case "survives eval mode":
            return usual, advice.guard_randomness
        case "noise for a photo":
            return "the model is given noise, not a photo", "image = Image.open(path)"
        case "own sampling":
            return usual, _SAMPLING_FIX
        case "not located":
            return usual, f"# Diagnose again with --runs {seen.runs_to_suggest}"
    fixes: dict[Kind, str] = {
        "weights": advice.load_weights,
        "input": advice.plain_preprocess,
        "forward": advice.eval_mode,
        "kernels": advice.deterministic_kernels,
        "method": _METHOD_FIX,
        "untrained": advice.load_weights,
        "batch-statistics": advice.stored_statistics,
    }
    return usual, fixes[symptom.kind]


def _check(factor: Factor, result: FactorResult, causes: Sequence[Finding]) -> FactorCheck:
    if cause := next((cause for cause in causes if cause.kind == factor), None):
        return FactorCheck(factor, "cause", listed(cause.where, 3))
    if not result.isolated and not all(cause.proved for cause in causes):
        return FactorCheck(factor, "untested", "hidden behind an earlier factor")
    if not result.tested:
        return FactorCheck(factor, "untested", result.remark)
    if result.harmless_differences:
        return FactorCheck(factor, "harmless", f"{listed(result.harmless_differences, 2)} differ, to no effect")
    if result.spread is None:
        return FactorCheck(factor, "clear", result.remark)
    if result.spread.visible:  # the maps moved, but only as far as another factor moves them
        return FactorCheck(factor, "clear", "adds nothing of its own")
    return FactorCheck(factor, "harmless" if result.spread.largest else "clear", str(result.spread))


def _verdict(causes: Sequence[Finding], warnings: Sequence[Finding], seen: Observations) -> str:
    faults = ", and ".join(warning.clause for warning in warnings)
    if causes:
        because = f"{seen.subject} changes because {', and because '.join(cause.clause for cause in causes)}."
        return f"{because} Also, {faults}." if warnings else because
    if warnings:
        return f"{seen.subject} repeats, but it is wrong: {faults}."
    same = (
        f"the same but for harmless rounding ({seen.difference.description})" if seen.difference.size else "identical"
    )
    stable = seen.stable_sentence.format(same=same)
    if seen.factors["weights"].tested:
        return stable
    return f"{stable} Its weights were not tested, since it was not built again."
