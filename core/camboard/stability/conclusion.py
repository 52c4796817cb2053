"""From what a diagnosis saw to what it says. Recipes and scripts are judged by these same rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from camboard.stability.findings import FACTORS, Factor, FactorCheck, Finding, Kind
from camboard.stability.fixes.user_code import replaced_by_several
from camboard.stability.observations import FactorResult, Observations, Symptom, symptoms_of
from camboard.stability.wording import words_for
from camboard.util.display import ShowsItself, dataframe
from camboard.util.text import listed

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1

_FACTOR_AT_FAULT: dict[Kind, Factor] = {"untrained": "weights", "batch-statistics": "forward"}


@dataclass(frozen=True, eq=False, repr=False)
class Conclusion(ShowsItself):
    """The answer to "why does my heatmap change?", for a script or a recipe."""

    name: str  # of the model or the script
    headline: str  # the answer in a sentence or two
    verdict: str  # the whole answer: what is wrong, why that moves the map, and what to do
    causes: list[Finding]  # what makes the map change between runs
    warnings: list[Finding]  # faults that repeat exactly, and so make it wrong without making it change
    stages: list[FactorCheck]  # the status of each factor
    notes: list[str]  # what was not tested, or is left unexplained

    def __repr__(self) -> str:
        return f"<Diagnosis of {self.name}>\n  {self.verdict}"

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each factor: whether it is a cause, and if so where, and the fix."""
        causes = {cause.kind: {"where": [*cause.where, *cause.lines], "fix": cause.fix} for cause in self.causes}
        rows: list[dict[str, Any]] = [
            {"factor": check.stage, "status": check.status, "detail": check.detail} for check in self.stages
        ]
        return dataframe([row | causes.get(row["factor"], {"where": None, "fix": None}) for row in rows])

    @property
    def summary(self) -> str:
        """The headline. With several findings it only counts them, so a sentence on each follows it."""
        findings = [*self.causes, *self.warnings]
        return " ".join([self.headline, *(finding.what for finding in findings if findings[1:])])

    @property
    def stable(self) -> bool:
        """Whether nothing was found that makes the map change. A stable map can still have warnings."""
        return not self.causes

    def as_json(self) -> dict[str, Any]:
        """The content of diagnosis.json."""
        return {
            "format": FORMAT,
            "name": self.name,
            "stable": self.stable,
            "headline": self.headline,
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
    checks = [_check(factor, seen.factors[factor], causes, warnings) for factor in FACTORS if factor in seen.factors]
    notes = [*seen.notes]
    if shared := replaced_by_several(one.fix for one in (*causes, *warnings)):
        notes.append(f"Several fixes change {listed(shared)}. Each shows only its own change, so combine them.")
    return Conclusion(seen.name, *_verdict(causes, warnings, seen), causes, warnings, checks, notes)


def _finding(symptom: Symptom, seen: Observations) -> Finding:
    shown = {name: getattr(symptom, name) for name in ("kind", "where", "evidence", "spread", "proved", "lines")}
    return Finding(**shown, **words_for(symptom, seen)._asdict())


def _check(factor: Factor, result: FactorResult, causes: Sequence[Finding], warnings: Sequence[Finding]) -> FactorCheck:
    if cause := next((cause for cause in causes if cause.kind == factor), None):
        return FactorCheck(factor, "cause", listed(cause.where, 3))
    if fault := next((fault for fault in warnings if _FACTOR_AT_FAULT[fault.kind] == factor), None):
        return FactorCheck(factor, "fault", listed(fault.where, 3))
    if not result.isolated and not all(cause.proved or cause.kind in ("target", "method") for cause in causes):
        return FactorCheck(factor, "untested", "hidden behind an earlier cause")
    if not result.tested:
        return FactorCheck(factor, "untested", result.remark)
    if result.harmless_differences:
        return FactorCheck(factor, "harmless", f"{listed(result.harmless_differences, 2)} differ, to no effect")
    if result.spread is None:
        return FactorCheck(factor, "clear", result.remark)
    if result.spread.visible:  # the maps moved, but only as far as another factor moves them
        return FactorCheck(factor, "clear", "adds nothing of its own")
    return FactorCheck(factor, "harmless" if result.spread.largest else "clear", str(result.spread))


def _verdict(causes: Sequence[Finding], warnings: Sequence[Finding], seen: Observations) -> tuple[str, str]:
    """The headline, and the whole verdict."""
    if not causes and not warnings:
        size = seen.difference.size
        same = f"the same but for harmless rounding ({seen.difference.description})" if size else "identical"
        stable = seen.stable_sentence.format(same=same)
        if not seen.factors["weights"].tested:
            stable += " It was not built again, so another build may still get other weights."
        return stable, stable
    findings = [*causes, *warnings]
    lead = f"{seen.subject} {'changes between runs' if causes else 'repeats, but that does not make it right'}."
    whole = " ".join(f"{finding.what} {finding.why} {finding.advice}" for finding in findings)
    gist = findings[0].what if len(findings) == 1 else f"There are {len(findings)} things to know."
    return f"{lead} {gist}", f"{lead} {whole}"
