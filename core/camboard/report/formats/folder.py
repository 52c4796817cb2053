"""Makes the files of an outcome, and writes them into a folder without harming what is there."""

from collections.abc import Mapping
from pathlib import Path

from camboard.errors import InputError
from camboard.report.blocks import Report
from camboard.report.formats.bundle import bundle_of
from camboard.report.formats.contents import Savable, contents_of
from camboard.report.formats.data_files import Files, data_files
from camboard.report.render.figure_options import FigureOptions
from camboard.report.render.html import report_html
from camboard.report.style import Style
from camboard.util.files import write_together
from camboard.util.output_folder import check_output_folder, remove_own_files


def files_of(outcome: Savable, style: Style, report: Report, figure: FigureOptions, tensors: bool = False) -> Files:
    """All the files that a command writes for this outcome. If `report` has no parts, it gets the outcome's own."""
    # These take a third of a second to import, which the dashboard's launch need not pay.
    from camboard.report.render.figure_files import figure_files
    from camboard.report.render.paper import paper_sheet

    contents, files = contents_of(outcome), Files()
    if result := contents.result:
        drawn = figure_files(paper_sheet(result.cells, result.short_names, style, figure))
        files = data_files(result, tensors) | {f"figure.{kind}": data for kind, data in drawn.items()}
    files |= contents.own_files()
    if contents.study:
        files |= bundle_of([outcome], style, report.model_copy(update={"sections": []})).files()
    title, sections = report.title or f"Heatmap report: {contents.subject}", report.sections or contents.sections(style)
    return files | {
        "report.html": report_html(report.model_copy(update={"title": title, "sections": sections})).encode()
    }


def write_folder(folder: Path, files: Mapping[str, bytes], force: bool = False) -> None:
    """Writes the files together, making the folder if need be. With `force` they replace camboard's earlier files."""
    earlier = check_output_folder(folder, force, files)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_together({folder / name: data for name, data in files.items()})
        remove_own_files(folder, earlier - files.keys())  # left beside the new result, they would pass for part of it
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
