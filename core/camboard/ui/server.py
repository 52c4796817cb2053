"""What all visitors of one server share."""

from dataclasses import dataclass
from pathlib import Path

from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe


@dataclass(frozen=True)
class Launch:
    """From the command line, the only way in for a recipe or a path."""

    recipes: tuple[Recipe, ...] = ()
    batches: tuple[Path, ...] = ()
    device: str = "auto"


launch = Launch()
POOL = ModelPool()
