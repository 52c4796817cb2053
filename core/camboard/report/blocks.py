"""What pages and reports are made of. Every string is plain text, never markup."""

import base64
import io
from typing import Annotated, Any, Literal

from PIL import Image
from pydantic import Field, field_serializer, field_validator, model_validator

from camboard.explain.provenance import ModelRecord
from camboard.stability.findings import FactorCheck
from camboard.util.text import without_folders
from camboard.util.versioned import StoredValue

Row = list[str | int | float | None]
_JPEG = b"\xff\xd8\xff"
_MOST_TILE_PIXELS = 4_000_000


class Text(StoredValue):
    kind: Literal["text"] = "text"
    text: str
    tone: Literal["plain", "heading", "help", "warning", "code"] = "plain"


class Tile(StoredValue):
    image: bytes  # PNG on a page; JPEG once written to a file, to keep reports small
    lines: list[str] = []
    note: str | None = None

    @property
    def jpeg_base64(self) -> str:
        if self.image.startswith(_JPEG):
            return base64.b64encode(self.image).decode()
        buffer = io.BytesIO()
        Image.open(io.BytesIO(self.image), formats=["PNG"]).save(buffer, "JPEG", quality=90, subsampling=0)
        return base64.b64encode(buffer.getvalue()).decode()

    @field_serializer("image", when_used="json")
    def _written(self, image: bytes) -> str:
        return self.jpeg_base64

    @field_validator("image", mode="before")
    @classmethod
    def _read(cls, image: Any) -> Any:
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
    title: str = ""
    colour: int | None = None
    tiles: list[Tile | None]


class Legend(StoredValue):
    colour_map: Literal["inferno", "viridis", "magma", "cividis", "jet", "RdBu_r"]
    low: str
    high: str


class Grid(StoredValue):
    kind: Literal["grid"] = "grid"
    columns: list[str] = []
    rows: list[GridRow]
    legend: Legend | None = None


class Table(StoredValue):
    kind: Literal["table"] = "table"
    title: str = ""
    columns: list[str]
    rows: list[Row]
    decimals: int = Field(default=2, ge=0, le=9)
    help: str = ""

    @model_validator(mode="after")
    def _rectangular(self) -> "Table":
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError("a table's rows must be as long as its header")
        return self


class Series(StoredValue):
    name: str = ""
    shape: Literal["bars", "line", "dashes", "points"] = "bars"
    x: list[float] | list[str]
    y: list[float]
    low: list[float] | None = None  # an interval about each y
    high: list[float] | None = None
    colour: int | None = None

    @model_validator(mode="after")
    def _paired(self) -> "Series":
        if any(len(values) != len(self.x) for values in (self.y, self.low or self.y, self.high or self.y)):
            raise ValueError("a series needs one value for each position")
        return self


class Chart(StoredValue):
    title: str
    x_title: str = ""
    y_title: str = ""
    series: list[Series]
    y_range: tuple[float, float] | None = None


class Charts(StoredValue):
    kind: Literal["charts"] = "charts"
    charts: list[Chart | None]
    per_row: int = Field(default=2, ge=1, le=6)
    help: str = ""


class Matrix(StoredValue):
    kind: Literal["matrix"] = "matrix"
    title: str
    labels: list[str]
    values: list[list[float]]
    lowest: float = -1
    help: str = ""

    @model_validator(mode="after")
    def _square(self) -> "Matrix":
        if not self.labels or {len(self.values), *map(len, self.values)} != {len(self.labels)}:
            raise ValueError("a matrix needs a row and a column for each label")
        return self


class Chain(StoredValue):
    kind: Literal["chain"] = "chain"
    stages: list[FactorCheck]


Block = Annotated[Text | Grid | Table | Charts | Matrix | Chain, Field(discriminator="kind")]


class Section(StoredValue):
    title: str
    findings: list[str] = []  # sentences that stand alone
    blocks: list[Block] = []
    notes: str = ""
    facts: dict[str, str] = {}  # provenance that is not a model's
    models: list[ModelRecord] = []


class Report(StoredValue):
    title: str = ""
    notes: str = ""
    sections: list[Section] = []


def warning(text: str) -> Text:
    """For text that may quote a library's error, and with it a local path."""
    return Text(text=without_folders(text), tone="warning")


def heading(text: str) -> Text:
    return Text(text=text, tone="heading")
