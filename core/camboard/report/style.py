"""How maps are drawn and arranged. Changing any of it never runs a model again."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

# "overlay" blends the map with a grey copy of the photo, and "added" adds its colours to the photo's own.
# "heatmap" is the map alone, and "matrix" is the map alone without smoothing, so that each position is a flat patch.
View = Literal["overlay", "heatmap", "matrix", "added"]
ColourMap = Literal["inferno", "viridis", "magma", "cividis", "jet"]
Axis = Literal["model", "layer", "method", "class"]

# Paul Tol's "vibrant" and "muted" colours, which colour-blind readers can tell apart.
MODEL_COLOURS = ("#0077BB", "#EE7733", "#009988", "#EE3377", "#33BBEE", "#AA4499", "#999933", "#CC3311")
NEUTRAL = "#8A8F98"


class Style(BaseModel):
    """The user's choices of how to draw each map, and of what goes in the grid's rows and columns."""

    model_config = ConfigDict(frozen=True)

    view: View = "overlay"
    colour_map: ColourMap = "inferno"
    opacity: float = Field(default=0.6, ge=0, le=1)
    shared_scale: bool = False  # one colour scale for all cells; otherwise each map is scaled to its own peak
    signed: bool = False  # also show the negative values, which count against the class
    rows: Axis = "model"
    columns: Axis = "layer"


def colour_of(position: int | None) -> str:
    """A model's colour, as in "#0077BB", from its place in the study. None gives grey, for what belongs to no model."""
    return NEUTRAL if position is None else MODEL_COLOURS[position % len(MODEL_COLOURS)]
