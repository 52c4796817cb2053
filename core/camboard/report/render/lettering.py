"""Fits words into the width of a figure's column, by measuring them. Sizes are in points and widths in inches."""

import functools
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from camboard.report.render.static import fonts

SMALLEST = 5.0  # the least that journals accept
_LINE_HEIGHT = 1.25
_LONGEST_TURNED = 2  # inches
# A line ends at a space if it can, and else after one of the marks that join the parts of a name.
_AT_SPACES, _AT_MARKS = r"(?<= )", r"(?<=[ _/:@-])|(?<=\.)(?=\D)"


@dataclass(frozen=True)
class Lettering:
    """A text, broken into lines at one size."""

    lines: tuple[str, ...]
    size: float
    upright: bool = True  # False if it is turned to run from the bottom up, because it would not fit otherwise

    @property
    def line_height(self) -> float:
        """The distance from one line's baseline to the next, in inches."""
        return self.size * _LINE_HEIGHT / 72

    @property
    def height(self) -> float:
        """The room that it takes from top to bottom."""
        if self.upright:
            return len(self.lines) * self.line_height
        return max((width_of(line, self.size) for line in self.lines), default=0) + self.line_height / 2


@functools.lru_cache(4096)
def width_of(text: str, size: float) -> float:
    """How wide one line is, with a little to spare for other renderers."""
    font = FontProperties(family=fonts(), size=size)
    with warnings.catch_warnings(action="ignore"):  # of characters that no font has
        return 1.03 * text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72


def fitted(texts: Sequence[str], width: float, size: float, may_turn: bool = False) -> list[Lettering]:
    """Sets all the texts at one size, `size` or somewhat smaller, so that none is too wide and no word is split.

    A text with a word that is too long even so is turned on its side if it `may_turn`, and else loses its middle.
    """

    def fits(text: str, size: float, breaks: str) -> bool:
        return all(width_of(line, size) <= width for line in _lines(text, width, size, breaks))

    def squeezed(text: str) -> Lettering:
        if may_turn:
            return Lettering(_lines(text, _LONGEST_TURNED, SMALLEST, _AT_MARKS), SMALLEST, upright=False)
        return Lettering(tuple(_shortened(line, width) for line in _lines(text, width, SMALLEST, _AT_MARKS)), SMALLEST)

    fitting = {text for text in texts if fits(text, SMALLEST, _AT_MARKS)}
    tries = [(smaller, _AT_SPACES) for smaller in (size, size - 0.5, size - 1) if smaller > SMALLEST]
    tries += [(smaller, _AT_MARKS) for smaller in (size - 0.5, size - 1, SMALLEST) if smaller >= SMALLEST]
    size, breaks = next(tried for tried in tries if all(fits(text, *tried) for text in fitting))
    return [Lettering(_lines(text, width, size, breaks), size) if text in fitting else squeezed(text) for text in texts]


def _lines(text: str, width: float, size: float, breaks: str) -> tuple[str, ...]:
    lines: list[str] = []
    for paragraph in text.splitlines():
        lines.append("")
        for word in re.split(breaks, paragraph):
            if lines[-1] and width_of((lines[-1] + word).rstrip(), size) > width:
                lines.append("")
            lines[-1] += word
    return tuple(line.strip() for line in lines)


def _shortened(line: str, width: float) -> str:
    kept, short = min(len(line) // 2, 100), line
    while kept > 1 and width_of(short, SMALLEST) > width:
        kept -= 1
        short = f"{line[:kept]}…{line[-kept:]}"
    return short
