"""How maps are drawn and arranged. Changing any of it never runs a model again."""

from typing import Annotated, Any, Literal, get_args

import matplotlib
import numpy as np
from matplotlib.colors import Colormap, to_hex
from pydantic import BeforeValidator, Field, StringConstraints

from camboard.util.text import suggestion
from camboard.util.versioned import StoredValue

# "overlay" blends the map with a grey copy of the photo, and "added" adds its colours to the photo's own.
# "heatmap" is the map alone, and "matrix" is the map alone without smoothing, so that each position is a flat patch.
View = Literal["overlay", "heatmap", "matrix", "added"]
Axis = Literal["image", "model", "layer", "method", "class"]
AxisChoice = Literal["auto", Axis]
NamedColourMap = Literal["inferno", "viridis", "magma", "cividis", "jet"]  # those that the dashboard offers
SIGNED_COLOURS = "RdBu_r"
# Any other colour map is kept as its colours, since it may not be registered where a study is opened.
Colours = Annotated[
    tuple[Annotated[str, StringConstraints(pattern="^#[0-9a-f]{6}$")], ...], Field(min_length=256, max_length=256)
]

# Paul Tol's "vibrant" and "muted" colours, which colour-blind readers can tell apart.
MODEL_COLOURS = ("#0077BB", "#EE7733", "#009988", "#EE3377", "#33BBEE", "#AA4499", "#999933", "#CC3311")
NEUTRAL = "#8A8F98"


def _name_or_colours(colour_map: Any) -> Any:
    if isinstance(colour_map, str) and colour_map not in get_args(NamedColourMap):
        if colour_map not in matplotlib.colormaps:
            raise ValueError(f"matplotlib has no {colour_map[:40]!r}.{suggestion(colour_map, matplotlib.colormaps)}")
        colour_map = matplotlib.colormaps[colour_map]
    if isinstance(colour_map, Colormap):
        return tuple(map(to_hex, colour_map(np.linspace(0, 1, 256))))
    if not isinstance(colour_map, str | list | tuple):
        raise ValueError("give a matplotlib colour map, or its name")
    return colour_map


class Style(StoredValue):
    """The user's choices of how to draw each map, and of what goes in the grid's rows and columns."""

    view: View = "overlay"
    colour_map: Annotated[NamedColourMap | Colours, BeforeValidator(_name_or_colours)] = "inferno"
    opacity: float = Field(default=0.6, ge=0, le=1)
    shared_scale: bool = False  # one colour scale for all maps of a method; otherwise each is scaled to its own peak
    signed: bool = False  # also show the negative values, which count against the class
    rows: AxisChoice = "auto"
    columns: AxisChoice = "auto"


def colour_of(position: int | None) -> str:
    """A model's colour, as in "#0077BB", from its place in the study. None gives grey, for what belongs to no model."""
    return NEUTRAL if position is None else MODEL_COLOURS[position % len(MODEL_COLOURS)]
