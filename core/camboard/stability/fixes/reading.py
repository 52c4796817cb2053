"""Collects the source code that a fix may have to change."""

import inspect
import linecache
from collections.abc import Iterable
from pathlib import Path

from camboard.models.model import Model
from camboard.models.observer.notebook import code_cells
from camboard.models.recipe import Recipe
from camboard.stability.fixes.user_code import UserCode
from camboard.util.user_code import CELL_MARK, is_users_file

_WHOLE_MOBILENET = """import timm
model = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True).eval()  # with its own trained head"""


def sources_of(*paths: Path) -> dict[str, str]:
    """The text of each Python file, and of each code cell of a notebook, under the name that it runs by."""
    sources: dict[str, str] = {}
    for path in filter(Path.is_file, paths):
        if path.suffix == ".ipynb":
            sources |= {f"{path}{CELL_MARK}{number}": cell for number, cell in enumerate(code_cells(path), 1)}
        else:
            sources[str(path)] = path.read_text("utf-8-sig", "replace")
    return sources


def code_of_recipe(recipe: Recipe, model: Model, files: Iterable[Path]) -> UserCode:
    """The code of a recipe's file or function. `files` are those that its build has read."""
    if recipe.spec and recipe.spec.kind == "recipe":
        return UserCode(sources_of(*(path for path in files if path.suffix == ".py")), function=recipe.spec.member)
    if recipe.spec:
        return UserCode({}, known_fix=_WHOLE_MOBILENET if recipe.spec.member in ("tutorial", "seeded_head") else None)
    if inspect.isfunction(recipe.source) and is_users_file(file := recipe.source.__code__.co_filename):
        return UserCode({file: "".join(linecache.getlines(file))}, function=recipe.source.__name__)
    return UserCode({}, model.inspector.variable)
