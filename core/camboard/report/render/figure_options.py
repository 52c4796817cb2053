"""What a user can set of a figure for a paper besides its style: the width and the captions."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from camboard.errors import InputError
from camboard.util.text import listed

KINDS = ("pdf", "svg", "png")
WIDTHS = {"column": 3.3, "page": 6.9}  # in inches; these fit nearly every journal with two columns
CAPTIONS = ("image", "class", "probability", "layer", "method", "peak")
_PER_INCH = {"in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}
_LEAST_INCHES, _MOST_INCHES = 1.5, 40


@dataclass(frozen=True)
class FigureOptions:
    """The width and the captions of a figure. `FigureOptions.of` reads them from what a user typed."""

    inches: float | None = None  # None: a column's for up to four pictures in a row, and else a page's
    # Some of CAPTIONS, or a function that gives a cell's. None: the image, the class, and what no heading says.
    captions: tuple[str, ...] | Callable[[Any], str] | None = None

    @classmethod
    def of(cls, width: str | float | None = None, captions: Any = None) -> "FigureOptions":
        """Reads a width such as "88mm" and captions such as "class, layer". Raises InputError if either is unusable.

        >>> FigureOptions.of("127mm", "class, layer")
        FigureOptions(inches=5.0, captions=('class', 'layer'))
        """
        return cls(None if width in (None, "auto") else _inches(str(width)), _captions(captions))


def _inches(width: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*) *(in|cm|mm|pt)?", width.strip().lower())
    inches = float(match[1]) / _PER_INCH[match[2] or "in"] if match else WIDTHS.get(width, 0)
    if not _LEAST_INCHES <= inches <= _MOST_INCHES:
        raise InputError(
            f"A figure's width is column, page, or a length from {_LEAST_INCHES} to {_MOST_INCHES} inches, as in "
            f"3.5in or 88mm, not {width[:40]!r}."
        )
    return inches


def _captions(captions: Any) -> tuple[str, ...] | Callable[[Any], str] | None:
    if captions is None or callable(captions):
        return captions
    if isinstance(captions, bool):
        return None if captions else ()
    parts = captions if isinstance(captions, Iterable) and not isinstance(captions, str) else str(captions).split(",")
    wanted = tuple(part for part in (str(part).strip() for part in parts) if part not in ("", "none"))
    if unknown := [part for part in wanted if part not in CAPTIONS]:
        raise InputError(f"A caption is none, or some of {listed(CAPTIONS, 9)}, not {unknown[0][:40]!r}.")
    return wanted
