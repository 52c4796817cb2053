"""Bringing the values of a scientific or medical image down to 8 bits.

A window is the range of values that becomes black to white. Images that are compared must share one, or the same
value would be another grey in each.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from camboard.errors import InputError
from camboard.util.arrays import Array
from camboard.util.lazy import cached_property

Key = TypeVar("Key")
NO_DATA_SET_TO_BLACK = "pixels that the file marks as having no data set to black"
_INTEGER_TOPS = (255, 1023, 4095, 16383, 65535)  # 8, 10, 12, 14 and 16 bits
_FLOAT_SLACK = 0.1  # resampling overshoots a range by a little
_LEAST_BYTE_FLOAT = 32  # floats that stay below this are not on the scale of 0 to 255, where they would be black
_LEAST_UNIT_FLOAT = 0.1  # likewise for the scale of 0 to 1
_MOST_WIDENING = 3  # a shared window may be this many times as wide as the one that a file states
_OUTLIER_GAP = 8  # an extreme value is an outlier if it lies this many times the range of the rest away from it
_LEAST_LEVELS = 16  # with fewer values, as in a mask, none counts as an outlier


class Window(NamedTuple):
    """The values that become black and white."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


def parse_window(window: str | Iterable[float] | None) -> Window | None:
    """Reads a window that a user gave, as "LOW,HIGH" or as two numbers. None stays None.

    >>> parse_window("-160, 240")
    Window(low=-160.0, high=240.0)
    """
    if window is None:
        return None
    try:
        low, high = map(float, window.split(",") if isinstance(window, str) else window)
        if math.isfinite(high - low) and low < high:
            return Window(low, high)
    except (TypeError, ValueError):
        pass
    raise InputError(f"A window is two numbers, LOW,HIGH, with the lower one first, not {str(window)[:40]!r}.")


@dataclass(frozen=True)
class ValueRange:
    """What one image contributes to the choice of a window."""

    low: float
    high: float
    floating: bool  # the values are floating-point numbers, not integers
    stated: Window | None = None  # the window that the file itself asks for

    @property
    def is_unit(self) -> bool:
        """Whether these are floats on the usual scale of 0 to 1."""
        return self.floating and not self.stated and common_window([self]) == (0, 1)

    def window_beside(self, shared: Window) -> Window:
        """This image's window in a batch: the shared one, unless its values are plainly on another scale."""
        if self.is_unit:
            return Window(0, 1)
        if self.stated and (self.stated.high - self.stated.low) * _MOST_WIDENING < shared.high - shared.low:
            return self.stated  # as with 12-bit and 16-bit radiographs from two makers
        return shared


def common_window(ranges: Sequence[ValueRange]) -> Window:
    """One window for all these images.

    If every file states a window, it is the one that spans those. Otherwise it is the smallest usual range that
    contains all the values, since 12 bits are often stored in 16. If none does, it is the values' own range.
    """
    stated = [one.stated for one in ranges if one.stated]
    if len(stated) == len(ranges):
        return Window(min(window.low for window in stated), max(window.high for window in stated))
    low, high = min(one.low for one in ranges), max(one.high for one in ranges)
    floating = all(one.floating for one in ranges)
    slack = _FLOAT_SLACK if floating else 0
    if not (floating and (0 < high < _LEAST_UNIT_FLOAT or 1 + slack < high < _LEAST_BYTE_FLOAT)):
        for top in (1, 255) if floating else _INTEGER_TOPS:
            if -slack * min(top, high) <= low and high <= top * (1 + slack):
                return Window(0, top)
    return Window(low, high if high > low else low + 1)


def shared_windows(
    ranges: Mapping[Key, ValueRange], given: Window | None = None
) -> tuple[Window | None, dict[Key, Window]]:
    """The window that these images share, and each one's own. `given` is the user's, which then holds for all.

    An image that is plainly on another scale than the rest keeps its own window, or it would be nearly black.
    """
    if not ranges:
        return None, {}
    shared = given or common_window([found for found in ranges.values() if not found.is_unit] or [*ranges.values()])
    return shared, {key: given or found.window_beside(shared) for key, found in ranges.items()}


@dataclass(frozen=True, eq=False)
class RawPixels:
    """An image's own values, for a file that is not plain 8-bit. They are upright, and after any DICOM rescale."""

    values: Array  # (height, width) or (height, width, 3), of any number type
    inverted: bool = False  # the lowest value is white
    no_data: tuple[float, float] | None = None  # values in this range, ends included, mark pixels that have no data
    stated: Window | None = None  # the window that the file asks for

    @cached_property
    def value_range(self) -> ValueRange:
        """The range of the values, without missing pixels and outliers. Raises InputError if none is left."""
        return self._range_and_outliers[0]

    def exceeds(self, window: Window) -> bool:
        """Whether the window cuts off some of the values by more than rounding does."""
        slack = (window.high - window.low) / 255
        return self.value_range.low < window.low - slack or self.value_range.high > window.high + slack

    def levels(self, window: Window) -> Array:
        """The image under this window, as uint8 in the values' shape. Missing pixels are black."""
        # float32 is exact for 16 bits, and halves the memory. Wider values may differ only in their last digits.
        exact = np.float32 if self.values.dtype.itemsize <= 2 else np.float64
        missing, levels_per_unit = self._missing(), 255 / (window.high - window.low)
        scaled = (np.where(missing, window.low, self.values.astype(exact)) - window.low) * levels_per_unit
        levels = np.rint(scaled.clip(0, 255)).astype(np.uint8)
        return np.where(missing, np.uint8(0), 255 - levels if self.inverted else levels)

    def from_levels(self, levels: Array, window: Window) -> Array:
        """The reverse of `levels`: values of this image's own type for 8-bit levels."""
        shares = (255 - levels if self.inverted else levels) / 255
        values = window.low + shares * (window.high - window.low)
        if self.values.dtype.kind == "f":
            return np.asarray(values, self.values.dtype)
        limits = np.iinfo(self.values.dtype)
        return np.asarray(np.rint(values).clip(limits.min, limits.max), self.values.dtype)

    def changes(self, window: Window) -> list[str]:
        """What `levels` does to this image, in words for the user."""
        said = [f"values {window} windowed to 8 bits"]
        if self.inverted:
            said.append("inverted, as the file says that its lowest value is white")
        if not np.isfinite(self.values).all():
            said.append("NaN and infinite pixels set to black")
        if self.no_data and (self._missing() & np.isfinite(self.values)).any():
            said.append(NO_DATA_SET_TO_BLACK)
        outside = [value for value in self._range_and_outliers[1] if not window.low <= value <= window.high]
        return [*said, *(f"the value {value:g}, far from all others, clipped" for value in outside)]

    def _missing(self) -> Array:
        missing = ~np.isfinite(self.values)
        if self.no_data:
            missing |= (self.values >= self.no_data[0]) & (self.values <= self.no_data[1])
        return missing

    @cached_property
    def _range_and_outliers(self) -> tuple[ValueRange, list[float]]:
        """Sets aside a lone extreme value, such as a dead pixel or unnamed no-data value, as it flattens the rest."""
        values = self.values[~self._missing()]
        if not values.size:
            raise InputError("The image holds no pixel with a finite value.")
        low, high = float(values.min()), float(values.max())
        inner, outliers = values[(values != values.min()) & (values != values.max())], []
        if len(np.unique(inner[:: max(1, inner.size // 10_000)])) >= _LEAST_LEVELS:
            next_low, next_high = float(inner.min()), float(inner.max())
            gap = _OUTLIER_GAP * (next_high - next_low)
            if next_low - low > gap and low != 0:  # zero is an ordinary background
                outliers, low = [low], next_low
            if high - next_high > gap:
                outliers, high = [*outliers, high], next_high
        return ValueRange(low, high, self.values.dtype.kind == "f", self.stated), outliers
