"""The blocks that pages and reports are made of: text, pictures, tables and charts.

A block says what to show, and not how, so a page and an HTML report can draw the same one. Every string is plain text,
never markup. Blocks are stored in study.json, so their fields are part of that file's format.
"""

import base64
import io
from typing import Annotated, Any, Literal

from PIL import Image
from pydantic import Field, field_serializer, field_validator, model_validator

from camboard.data.images import jpeg_bytes
from camboard.explain.provenance import ModelRecord
from camboard.report.style import Colours, NamedColourMap
from camboard.stability.findings import FactorCheck
from camboard.util.text import listed, without_folders
from camboard.util.versioned import StoredValue

Row = list[str | int | float | None]
_JPEG = b"\xff\xd8\xff"  # the bytes that every JPEG file starts with
_MOST_SUMMARISED = 6
_MOST_TILE_PIXELS = 4_000_000


class Text(StoredValue):
    """A paragraph, a heading or a piece of code. `tone` says which, and so how it is set."""

    kind: Literal["text"] = "text"
    text: str
    tone: Literal["plain", "heading", "help", "warning", "code", "fold"] = (
        "plain"  # all after a "fold" is folded under it
    )


class Tile(StoredValue):
    """One picture with its caption."""

    image: bytes  # PNG on a page; JPEG once written to a file, to keep reports small
    lines: list[str] = []  # of the caption
    note: str | None = None  # a caution under the caption, such as why the map is blank

    @property
    def jpeg_base64(self) -> str:
        """The picture as a JPEG in base64, which is how HTML reports and stored studies contain it."""
        if self.image.startswith(_JPEG):
            return base64.b64encode(self.image).decode()
        return base64.b64encode(jpeg_bytes(Image.open(io.BytesIO(self.image), formats=["PNG"]))).decode()

    @field_serializer("image", when_used="json")
    def _written(self, image: bytes) -> str:
        return self.jpeg_base64

    @field_validator("image", mode="before")
    @classmethod
    def _read(cls, image: Any) -> Any:
        """Takes bytes as they are. Text comes from a stored file, so it must prove to be a JPEG of modest size."""
        if isinstance(image, bytes):
            return image
        try:
            data = base64.b64decode(image)
            picture = Image.open(io.BytesIO(data), formats=["JPEG"])
            if picture.width * picture.height > _MOST_TILE_PIXELS:
                raise OSError("too large")
            picture.load()
        except (OSError, TypeError, Image.DecompressionBombError) as error:
            raise ValueError("a picture is damaged") from error
        return data


class GridRow(StoredValue):
    """One row of pictures in a grid."""

    title: str = ""
    colour: int | None = None  # the place in the study of the row's model, which gives the dot by the title its colour
    model: str | None = None  # the full name of the model that the title names
    tiles: list[Tile | None]  # None leaves a gap


class Legend(StoredValue):
    """The colour bar of a grid, with the words at its two ends."""

    colour_map: NamedColourMap | Literal["RdBu_r"] | Colours
    low: str
    high: str


class Grid(StoredValue):
    """A table of pictures."""

    kind: Literal["grid"] = "grid"
    columns: list[str] = []  # their titles; empty for a grid without a header
    column_models: list[tuple[str | None, int | None]] = []  # as a row's `model` and `colour`, for each column
    rows: list[GridRow]
    legend: Legend | None = None

    @property
    def width(self) -> int:
        """Into how many columns the page's width is divided. A lone picture would be too large in all of it."""
        return max(2, *(len(row.tiles) for row in self.rows), 0)


class Table(StoredValue):
    """A table of words and numbers. Every row is as long as the header."""

    kind: Literal["table"] = "table"
    title: str = ""
    columns: list[str]
    rows: list[Row]
    decimals: int = Field(default=2, ge=0, le=9)
    help: str = ""
    pictures: list[Tile] = []  # a small one before each row, or none
    marks: list[dict[str, Literal["pass", "fail", "unsure"]]] = []  # for each row, by column; or none

    @model_validator(mode="after")
    def _rectangular(self) -> "Table":
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError("a table's rows must be as long as its header")
        if {len(self.pictures), len(self.marks)} - {0, len(self.rows)}:
            raise ValueError("a table's pictures and marks must be as many as its rows")
        return self


class Series(StoredValue):
    """One set of bars or points, or one line, in a chart."""

    name: str = ""
    shape: Literal["bars", "line", "dashes", "points"] = "bars"
    x: list[float] | list[str]
    y: list[float]
    low: list[float] | None = None  # an interval about each y
    high: list[float] | None = None
    colour: int | None = None  # a model's place in the study; None gives grey

    @model_validator(mode="after")
    def _paired(self) -> "Series":
        if any(len(values) != len(self.x) for values in (self.y, self.low or self.y, self.high or self.y)):
            raise ValueError("a series needs one value for each position")
        return self


class Chart(StoredValue):
    """One pair of axes, with the series that are drawn on them."""

    title: str
    x_title: str = ""
    y_title: str = ""
    series: list[Series]
    y_range: tuple[float, float] | None = None


class Charts(StoredValue):
    """Several charts side by side, `per_row` in each row."""

    kind: Literal["charts"] = "charts"
    charts: list[Chart | None]  # None leaves a gap
    per_row: int = Field(default=2, ge=1, le=6)
    help: str = ""

    @property
    def shared_key(self) -> list[Series]:
        """The series for one legend above the charts, if they all have the same ones. Otherwise each has its own."""
        charts = [chart for chart in self.charts if chart]
        keys = {tuple((one.name, one.colour, one.shape) for one in chart.series) for chart in charts}
        return charts[0].series if len(keys) == 1 else []


class Matrix(StoredValue):
    """A square table of how alike each pair of maps is, drawn in colours."""

    kind: Literal["matrix"] = "matrix"
    title: str
    labels: list[str]
    values: list[list[float]]
    lowest: float = -1  # the bottom of the colour scale, whose top is 1
    help: str = ""

    @model_validator(mode="after")
    def _square(self) -> "Matrix":
        if not self.labels or {len(self.values), *map(len, self.values)} != {len(self.labels)}:
            raise ValueError("a matrix needs a row and a column for each label")
        return self


class Chain(StoredValue):
    """A row of boxes, one for each factor of a diagnosis, that shows which of them are causes."""

    kind: Literal["chain"] = "chain"
    stages: list[FactorCheck]  # one per factor; these are not the stages of a network


Block = Annotated[Text | Grid | Table | Charts | Matrix | Chain, Field(discriminator="kind")]


class Section(StoredValue):
    """One part of a report: what was found, the blocks that show it, and what it was made from."""

    id: str = ""  # it stays the same when the part is edited, sent and opened again
    title: str
    subject: str = ""  # which models and images it is about
    summary: str = ""  # a sentence or two for the top of the report, which name the image and the model
    findings: list[str] = []  # sentences that stand alone
    blocks: list[Block] = []
    notes: str = ""  # written by the user
    facts: dict[str, str] = {}  # what it was made from besides the models, such as the image and the seed
    models: list[ModelRecord] = []
    studies: list[str] = []  # the ids of the stored studies that it shows


class Report(StoredValue):
    """A whole report: what its author wrote, and its sections in order."""

    title: str = ""
    author: str = ""
    date: str = ""  # empty: the day on which it is written out
    summary: str = ""  # empty: the `drafted_summary`
    notes: str = ""
    sections: list[Section] = []
    writer: str = ""  # an id of the workspace that it comes from, which tells a revision from another's copy

    @property
    def drafted_summary(self) -> str:
        """What the first few parts found, each with its number if there are several."""
        by_sentence: dict[str, list[str]] = {}
        for number, section in enumerate(self.sections, 1):
            # A part with neither a subject nor a summary is summed up by its first finding.
            if said := section.summary or ("" if section.subject else " ".join(section.findings[:1])):
                by_sentence.setdefault(said, []).append(str(number))
        if len(by_sentence) == 1:
            return next(iter(by_sentence))
        lines = [f"Part{'s' if own[1:] else ''} {listed(own, len(own))}: {said}" for said, own in by_sentence.items()]
        rest = ["The other parts state their findings below."] if lines[_MOST_SUMMARISED:] else []
        return "\n".join([*lines[:_MOST_SUMMARISED], *rest])


def warning(text: str) -> Text:
    """A warning, with the folders taken out of any path in it, since it may quote a library's error."""
    return Text(text=without_folders(text), tone="warning")


def heading(text: str) -> Text:
    """A heading within a section."""
    return Text(text=text, tone="heading")
