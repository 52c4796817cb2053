"""The result of diagnosing a recipe: the variance, the causes found, and the experiment that shows each."""

from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from camboard.data.geometry import MapFrame
from camboard.data.labels import Labels
from camboard.explain.provenance import ModelRecord
from camboard.explain.study import Study
from camboard.stability.conclusion import Conclusion
from camboard.stability.recipe.variance import Variance
from camboard.stability.spread import Spread
from camboard.util.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Conclusion):
    """A conclusion about a recipe, with the maps and the statistics that it rests on."""

    study: Study
    layer: str
    method: str
    class_index: int | None  # the fixed class, which every run explains; None if the target is no class
    label: str  # the target's title
    input_channels: int
    variance: Variance
    after: list[Array]  # maps of further runs with every cause held; empty when there is no cause
    remaining: Spread | None  # the spread that is left in those runs; None when there is no cause
    labels: Labels
    backdrop: tuple[Image.Image, MapFrame]  # what to draw the maps on, and where, unless a run has a picture of its own
    window: MapFrame  # the part of the model's input that a map covers
    record: ModelRecord
    code: str | None  # the digest of the model's code, by which an edit since is noticed
    # Likewise the SHA-256 of each file that the build read, by its path; None for one that it looked for in vain.
    files: dict[str, str | None] = field(default_factory=dict)
    is_guessing: bool = False  # its last layer is untrained, so the classes that it names are random

    def as_json(self) -> dict[str, Any]:
        """The content of diagnosis.json: the conclusion's, with what was run and how far the maps spread."""
        variance = self.variance
        return super().as_json() | {
            "layer": self.layer,
            "method": self.method,
            "class": self.class_index,
            "label": self.label,
            "seed": self.study.question.seed,
            "runs": len(variance.runs),
            "fresh_processes": sum(run.fresh_process for run in variance.runs),
            "top_classes": variance.top_classes,
            "at_fixed_class": vars(variance.fixed_class),
            "at_own_top_class": vars(variance.own_class),
            "by_layer": {layer: vars(spread) for layer, spread in variance.by_layer.items()},
            "with_causes_held": vars(self.remaining) if self.remaining else None,
        }
