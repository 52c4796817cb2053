"""What all visitors of one server share: the arguments that it was started with, the built models and some words."""

from dataclasses import dataclass
from pathlib import Path

from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe


@dataclass(frozen=True)
class Launch:
    """What the command line gave the dashboard. That is the only way in for a recipe file or any other path."""

    recipes: tuple[Recipe, ...] = ()
    batches: tuple[Path, ...] = ()  # the folders given with --batch
    device: str = "auto"
    folders: tuple[Path, ...] = ()  # those given with --folder
    masks: Path | None = None  # for all of those
    metadata: Path | None = None  # likewise


launch = Launch()  # replaced by `cli.serve` before the server starts
POOL = ModelPool(remembers=True)
_IF_ASKED = "on the Models page, under “If camboard asks about the checkpoint”"
# What messages call each option here: the control that does the same as the command's flag.
CONTROLS = {
    "preprocess": "“Preprocessing” on the Models page",
    "labels": "“Labels” on the Models page",
    "task": "“What its output is” on the Models page",
    "output": "“Which output” on the Models page",
    "head-activation": f"“Activation between the head's Linear layers” {_IF_ASKED}",
    "transform-input": f"“Built with transform_input?” {_IF_ASKED}",
    "like": "“Like the image” in the sidebar",
    "text": "“Matching the text” in the sidebar",
    "class": "“Classes” in the sidebar",
    "split": "“Split” under Filter",
    "shortcuts": "“Look for shortcuts” on the Dataset page",
    "repair": "“Repair” on the Dataset page",
    "window": "“Window” in the sidebar",
    "device": "“Device” in the sidebar",
}
