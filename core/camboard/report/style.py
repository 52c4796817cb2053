"""How maps are drawn and arranged. None of it needs a model."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

View = Literal["overlay", "heatmap", "matrix", "added"]
ColourMap = Literal["inferno", "viridis", "magma", "cividis", "jet"]
Axis = Literal["model", "layer", "method", "class"]

# Paul Tol's "vibrant" and "muted" colours, which colour-blind readers can tell apart.
MODEL_COLOURS = ("#0077BB", "#EE7733", "#009988", "#EE3377", "#33BBEE", "#AA4499", "#999933", "#CC3311")
NEUTRAL = "#8A8F98"


class Style(BaseModel):
    model_config = ConfigDict(frozen=True)

    view: View = "overlay"
    colour_map: ColourMap = "inferno"
    opacity: float = Field(default=0.6, ge=0, le=1)
    shared_scale: bool = False
    signed: bool = False
    rows: Axis = "model"
    columns: Axis = "layer"


def colour_of(position: int | None) -> str:
    """A model's colour, by its place in the study. None is for what belongs to no model."""
    return NEUTRAL if position is None else MODEL_COLOURS[position % len(MODEL_COLOURS)]
