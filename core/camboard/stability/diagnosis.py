"""A diagnosis as a value: the variance, the causes found, and the experiment that shows each."""

from dataclasses import dataclass
from typing import Any

from PIL import Image

from camboard.arrays import Array
from camboard.geometry import Frame
from camboard.labels import Labels
from camboard.provenance import ModelRecord
from camboard.stability.findings import Finding, StageCheck
from camboard.stability.movement import Movement
from camboard.stability.variance import Variance
from camboard.study import Study

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Conclusion:
    """What a recipe's and a script's diagnosis have in common."""

    name: str
    verdict: str
    causes: list[Finding]
    warnings: list[Finding]
    stages: list[StageCheck]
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


@dataclass(frozen=True, eq=False)
class Diagnosis(Conclusion):
    study: Study
    layer: str
    method: str
    class_index: int  # the fixed class
    variance: Variance
    after: list[Array]  # maps of further runs with every cause held; empty when there is none
    remaining: Movement | None  # among those
    labels: Labels
    backdrop: tuple[Image.Image, Frame]
    window: Frame
    record: ModelRecord

    def as_json(self) -> dict[str, Any]:
        variance = self.variance
        return super().as_json() | {
            "layer": self.layer,
            "method": self.method,
            "class": self.class_index,
            "seed": self.study.question.seed,
            "runs": len(variance.runs),
            "fresh_processes": sum(run.fresh_process for run in variance.runs),
            "top_classes": variance.top_classes,
            "at_fixed_class": vars(variance.fixed_class),
            "at_own_top_class": vars(variance.own_class),
            "by_layer": {layer: vars(movement) for layer, movement in variance.by_layer.items()},
            "with_causes_held": vars(self.remaining) if self.remaining else None,
        }
