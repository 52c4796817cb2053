"""What a result was made from, in enough detail to say later what has changed."""

from dataclasses import dataclass

from camboard.explain.explainer import Explainer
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


def record_of(explainer: Explainer, hashed: bool = True) -> ModelRecord:
    model = explainer.model
    return ModelRecord(
        model.name,
        model.loaded.weights_digest if hashed else None,
        explainer.input.digest if hashed else None,
        str(model.preprocess),
        explainer.labels.source or "none",
        model.backend.device,
        versions_of(model.backend.libraries),
    )
