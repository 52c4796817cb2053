"""The functions of the Python interface that draw and save what the others return."""

from collections.abc import Callable
from numbers import Integral
from typing import TYPE_CHECKING

from matplotlib.colors import Colormap
from PIL import Image

from camboard import tasks
from camboard.api.arguments import Names, PathLike, number, path_of, text_of
from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.explain.result import Result
from camboard.report.blocks import Report
from camboard.report.formats.contents import Savable
from camboard.report.formats.replay import Replay
from camboard.report.render import heatmap
from camboard.report.render.figure_options import KINDS, FigureOptions
from camboard.report.style import AxisChoice, Style, View
from camboard.util.files import write_atomically

_STYLE = Style()  # holds the defaults
_MOST_SIDE = 10_000

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def save(
    outcome: Savable | Replay,
    folder: PathLike,
    *,
    title: str = "",
    author: str = "",
    summary: str = "",
    notes: str = "",
    tensors: bool = False,
    force: bool = False,
    view: View = _STYLE.view,
    colour_map: str | Colormap = "inferno",
    opacity: float = _STYLE.opacity,
    signed: bool = _STYLE.signed,
    shared_scale: bool = _STYLE.shared_scale,
    rows: AxisChoice = _STYLE.rows,
    columns: AxisChoice = _STYLE.columns,
    width: str | float | None = None,
    captions: Names | Callable[[Cell], str] | None = None,
) -> None:
    """Writes `report.html` and the data behind it, as the commands do.

    Args:
        outcome: What `compare`, `assess`, `diagnose`, `diagnose_script` or `replay` returned.
        folder: Where to write. It is made if need be.
        title: The report's title.
        author: Whose report it is.
        summary: The sentences at its top. By default they are drafted from the findings.
        notes: Text to put under the summary.
        tensors: Whether to write the activations and gradients too.
        force: Whether to replace an earlier result in that folder.
        view: As for `figure`, and so are all the arguments after it.

    Example:
        >>> import camboard
        >>> from pathlib import Path
        >>> result = camboard.compare("sample:coffee", ["timm:resnet18.a1_in1k"], "layer4")
        >>> camboard.save(result, "out", title="Where is the cup?", colour_map="viridis")
        >>> "Where is the cup?" in Path("out/report.html").read_text(encoding="utf-8")
        True
    """
    style = Style.checked(
        view=view,
        colour_map=colour_map,
        opacity=opacity,
        signed=signed,
        shared_scale=shared_scale,
        rows=rows,
        columns=columns,
    )
    texts = {"title": title, "author": author, "summary": summary, "notes": notes}
    out, report = (
        path_of(folder, "folder"),
        Report.model_validate({key: text_of(text, key) for key, text in texts.items()}),
    )
    if isinstance(outcome, Replay):
        tasks.save_replay(outcome, out, title=title, force=force)
    elif isinstance(outcome, Savable):
        tasks.save(outcome, out, style, report, figure=FigureOptions.of(width, captions), tensors=tensors, force=force)
    else:
        raise InputError(
            f"`save` takes what compare, assess, diagnose or replay returned, not a {type(outcome).__name__}."
        )


def figure(
    result: Result,
    path: PathLike | None = None,
    *,
    width: str | float | None = None,
    rows: AxisChoice = _STYLE.rows,
    columns: AxisChoice = _STYLE.columns,
    captions: Names | Callable[[Cell], str] | None = None,
    view: View = _STYLE.view,
    colour_map: str | Colormap = "inferno",
    opacity: float = _STYLE.opacity,
    signed: bool = _STYLE.signed,
    shared_scale: bool = _STYLE.shared_scale,
) -> "Figure":
    """Draws a result as one matplotlib figure for a paper, with each photo beside its maps.

    Args:
        result: What `compare` returned.
        path: A .pdf, .svg or .png file to write. The figure's own `savefig` embeds TrueType fonts too.
        width: "column" (3.3 inches), "page" (6.9), a number of inches, or a length such as "88mm". By default, a
            column's for up to four pictures in a row.
        rows: "image", "model", "layer", "method" or "class". By default, all that the columns are not.
        columns: Likewise. By default, the first of layer, method, model, class and image that varies.
        captions: What stands under the pictures: some of "image", "class", "probability", "layer", "method" and
            "peak"; "none"; or a function that gives a cell's text.
        view: As for `picture`, and so are `colour_map`, `opacity` and `signed`.
        shared_scale: Whether all maps of a method share one colour scale. Otherwise each fills its own.

    Example:
        >>> import camboard
        >>> result = camboard.compare(["sample:cat", "sample:coffee"], {"ours": "timm:resnet18.a1_in1k"}, "last")
        >>> camboard.figure(result, "maps.pdf", width="3.5in", columns="model").get_figwidth().item()
        3.5
    """
    if not isinstance(result, Result):
        raise InputError(f"`figure` takes what compare returned, not a {type(result).__name__}.")
    file = None if path is None else path_of(path, "path")
    if file and file.suffix[1:].lower() not in KINDS:
        raise InputError(f"A figure's file ends in .pdf, .svg or .png, and {file.name} does not.")
    looks = {"view": view, "colour_map": colour_map, "opacity": opacity, "signed": signed, "shared_scale": shared_scale}
    style = Style.checked(**looks, rows=rows, columns=columns)
    # These take a third of a second to import, which a program without a figure need not pay.
    from camboard.report.render.figure_files import figure_files
    from camboard.report.render.paper import paper_sheet

    drawn = paper_sheet(result.cells, result.short_names, style, FigureOptions.of(width, captions))
    if file:
        [content] = figure_files(drawn, [file.suffix[1:].lower()]).values()
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, content)
        except OSError as error:
            raise InputError(f"Cannot write {file}: {error.strerror}.") from error
    return drawn.figure()


def picture(
    cell: Cell,
    side: int = 800,
    *,
    view: View = _STYLE.view,
    colour_map: str | Colormap = "inferno",
    opacity: float = _STYLE.opacity,
    signed: bool = _STYLE.signed,
) -> Image.Image:
    """Draws one cell's heatmap as a PIL image.

    Args:
        cell: One of a result's cells.
        side: The length of the picture's longer side, in pixels.
        view: "overlay" lays the map on a grey copy of the photo, "heatmap" shows the map alone, "matrix" shows its raw
            values as squares, and "added" adds its colours to the photo's own.
        colour_map: Any matplotlib colour map, or its name.
        opacity: How strongly the map covers the photo, from 0 to 1.
        signed: Whether to show evidence against the class too, in blue.

    Example:
        >>> import camboard
        >>> cell = camboard.compare("sample:cat-and-coffee", ["timm:resnet18.a1_in1k"]).cell()
        >>> camboard.picture(cell, side=400, colour_map="viridis").size
        (400, 200)
    """
    if not isinstance(cell, Cell):
        raise InputError(f"`picture` takes one cell, as from result.cell(), not a {type(cell).__name__}.")
    if not 1 <= number(side, "side", Integral) <= _MOST_SIDE:
        raise InputError(f"A picture's side is 1 to {_MOST_SIDE} pixels, not {side}.")
    return heatmap.picture(
        cell, Style.checked(view=view, colour_map=colour_map, opacity=opacity, signed=signed), side=side
    )
