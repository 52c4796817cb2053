"""A seeded property of all the package's parsers: any text gives a sound value or an InputError."""

import contextlib
import math

from hypothesis import given, settings

from camboard import InputError
from camboard.data.label_files import parse_labels
from camboard.data.preprocessing import parse_preprocess
from camboard.data.windowing import parse_window
from camboard.explain.asked import parse_region
from camboard.report.render.figure_options import FigureOptions
from tests.helpers.strategies import mask_from, typed


@settings(max_examples=300)
@given(typed)
def test_typed_text_is_read_soundly_or_refused(text):
    with contextlib.suppress(InputError):
        low, high = parse_window(text)
        assert 0 < high - low < math.inf
    with contextlib.suppress(InputError):
        region = parse_region(text)
        assert 0 <= region.left < region.right <= 1
    with contextlib.suppress(InputError):
        assert 1 <= (FigureOptions.of(text).inches or 1) < 100
    with contextlib.suppress(InputError):
        found = parse_preprocess(text)
        assert all(0 < abs(value) < math.inf for value in (*found.get("std", ()), *found.get("size", ())))
    for suffix in ("txt", "csv", "json", "yaml"):
        with contextlib.suppress(InputError):
            assert all(name.strip() for name in parse_labels(text.encode(), f"labels.{suffix}"))
    for name in ("a.txt", "a.xml"):
        with contextlib.suppress(InputError):
            assert mask_from(name, text)[0].dtype == bool
