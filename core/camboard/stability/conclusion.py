"""The answer of a diagnosis, for recipes and scripts alike."""

from dataclasses import dataclass
from typing import Any

from camboard.stability.findings import FactorCheck, Finding

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Conclusion:
    """What a recipe's and a script's diagnosis have in common."""

    name: str
    verdict: str
    causes: list[Finding]
    warnings: list[Finding]
    stages: list[FactorCheck]
    notes: list[str]  # what was not tested, or is left unexplained

    @property
    def stable(self) -> bool:
        return not self.causes

    def as_json(self) -> dict[str, Any]:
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
