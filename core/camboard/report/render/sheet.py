"""The page of a figure for a paper: where each text and picture goes, in inches from the top left corner."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from matplotlib.figure import Figure
from PIL import Image

from camboard.data.images import PREVIEW_SIDE
from camboard.report.render.lettering import Lettering, fitted
from camboard.report.render.static import matplotlib_figure
from camboard.util.lazy import cached_property

GAP, EDGE = 0.04, 0.01  # inches
PICTURE_DPI = 350
_MOST_PICTURE_PIXELS = 12_000_000  # of all pictures together, which keeps a PDF of any grid to a few megabytes
_TALLEST = 1.35  # a row's height over a picture's width

# A function that draws a picture with so many pixels along its longer side; the original's size; and the caption.
Tile = tuple[Callable[[int], Image.Image], tuple[int, int], str]


@dataclass(frozen=True)
class Picture:
    """A picture's place on the sheet. It is drawn only at the end, when it is known how many pixels it may have."""

    draw: Callable[[int], Image.Image]  # given the pixels along its longer side
    left: float
    top: float
    width: float
    height: float


@dataclass
class Sheet:
    """Collects what is to be drawn from the top down, since the figure's height is known only at the end."""

    width: float
    columns: int
    top: float = EDGE
    texts: list[tuple[Lettering, float, float, str, str]] = field(default_factory=list)  # x, y, alignment, colour
    pictures: list[Picture] = field(default_factory=list)

    @property
    def tile(self) -> float:
        """The width of one picture."""
        return (self.width - 2 * EDGE - GAP * (self.columns - 1)) / self.columns

    def middle(self, column: int) -> float:
        """How far a column's middle is from the left edge."""
        return EDGE + column * (self.tile + GAP) + self.tile / 2

    def line(self, text: str, size: float, colour: str = "black") -> None:
        """Adds text across the whole width."""
        [lettering] = fitted([text], self.width - 2 * EDGE, size)
        self.texts.append((lettering, EDGE, self.top, "left", colour))
        self.top += lettering.height

    def per_column(self, letterings: Sequence[Lettering], colour: str = "black", sit: bool = False) -> None:
        """Adds a text in each column. They are aligned at the top, or with `sit` at the bottom."""
        height = max(lettering.height for lettering in letterings)
        for column, lettering in enumerate(letterings):
            lowered = height - lettering.height if sit else 0
            self.texts.append((lettering, self.middle(column), self.top + lowered, "center", colour))
        self.top += height

    def row(self, tiles: Sequence[Tile | None]) -> None:
        """Adds a row of pictures, each in its own proportions."""
        height = self.tile * min(_TALLEST, max(size[1] / size[0] for _, size, _ in filter(None, tiles)))
        for column, tile in enumerate(tiles):
            if tile:
                draw, size, _ = tile
                scale = min(self.tile / size[0], height / size[1])
                wide, high = size[0] * scale, size[1] * scale
                left, top = self.middle(column) - wide / 2, self.top + height - high
                self.pictures.append(Picture(draw, left, top, wide, high))
        self.top += height + GAP / 3

    @property
    def height(self) -> float:
        """The height of all that has been added."""
        return self.top + EDGE

    @cached_property
    def drawn(self) -> list[tuple[Picture, Image.Image]]:
        """Each picture with its pixels, once the sheet is complete. Those of a large grid get fewer per inch."""
        area = sum(one.width * one.height for one in self.pictures)
        dpi = min(PICTURE_DPI, math.sqrt(_MOST_PICTURE_PIXELS / area))
        sides = (min(PREVIEW_SIDE, round(max(one.width, one.height) * dpi) or 1) for one in self.pictures)
        return [(one, one.draw(side)) for one, side in zip(self.pictures, sides, strict=True)]

    def figure(self, pictures: bool = True) -> Figure:
        """The sheet as a matplotlib figure. Without `pictures` it has only the words."""
        height = self.height
        with matplotlib_figure(self.width, height) as figure:
            for place, image in self.drawn if pictures else ():
                left, bottom = place.left / self.width, 1 - (place.top + place.height) / height
                axes = figure.add_axes((left, bottom, place.width / self.width, place.height / height))
                axes.set_axis_off()
                axes.imshow(image, interpolation="none", aspect="auto")
            for words, x, y, alignment, colour in self.texts:
                write = partial(figure.text, fontsize=words.size, color=colour)
                if not words.upright:
                    bottom = 1 - (y + words.height - words.line_height / 3) / height
                    write(x / self.width, bottom, "\n".join(words.lines), rotation=90, ha="center", va="bottom")
                    continue
                for number, line in enumerate(words.lines):
                    write(x / self.width, 1 - (y + (number + 0.74) * words.line_height) / height, line, ha=alignment)
        return figure
