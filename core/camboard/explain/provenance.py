"""What a result was made from, in enough detail to say later what has changed."""

from dataclasses import dataclass

from camboard.data.labels import Labels
from camboard.models.inputs.model_input import ModelInput
from camboard.models.model import Model
from camboard.models.recipe import Recipe


@dataclass(frozen=True)
class ModelRecord:
    """What one model's maps depended on. It is stored with a study, so that a replay can say what differs."""

    name: str
    weights: str | None  # SHA-256; None for a live model with the cache off, whose weights are not hashed
    input: str | None  # SHA-256 of the input tensor, likewise
    preprocessing: str  # in words
    labels: str  # where the class names came from, or "none"
    device: str
    versions: dict[str, str]
    spec: str | None = None  # without folders; None for a model that was given in Python


def record_of(
    recipe: Recipe, model: Model, model_input: ModelInput, labels: Labels, hashed: bool = True
) -> ModelRecord:
    """The record of one model's run. Without `hashed` it leaves out the digests, which take time to compute."""
    return ModelRecord(
        name=model.name,
        weights=model.weights_digest if hashed else None,
        input=model_input.digest if hashed else None,
        preprocessing=str(model_input.preprocess),
        labels=labels.source or "none",
        device=model.device,
        versions=model.versions,
        spec=recipe.spec.name if recipe.spec else None,
    )
