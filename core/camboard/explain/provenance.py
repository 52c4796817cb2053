"""What a result was made from, in enough detail to say later what has changed."""

from dataclasses import dataclass

from camboard.explain.explainer import Subject
from camboard.version import versions_of


@dataclass(frozen=True)
class ModelRecord:
    name: str
    weights: str | None  # SHA-256; None for a live model with the cache off, whose weights are not hashed
    input: str | None  # SHA-256 of the input tensor, likewise
    preprocessing: str
    labels: str
    device: str
    versions: dict[str, str]


def record_of(subject: Subject, hashed: bool = True) -> ModelRecord:
    backbone = subject.backbone
    return ModelRecord(
        backbone.name,
        backbone.built.weights_digest if hashed else None,
        subject.input.digest if hashed else None,
        str(backbone.preprocess),
        subject.labels.source or "none",
        backbone.runner.device,
        versions_of(backbone.runner.libraries),
    )
