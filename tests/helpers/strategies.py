"""What the property tests draw, and how it reaches a parser."""

import contextlib
import json
import tempfile
from pathlib import Path

from hypothesis import strategies as st

from tests.helpers.batches import annotations_in

PIECES = [
    "0",
    "1",
    "-1",
    ".5",
    "1e999",
    "nan",
    "٣",
    ",",
    "/",
    "=",
    " ",
    "\n",
    ":",
    "[",
    "]",
    "{",
    "}",
    '"',
    "'",
    "-",
    "\0",
]
PIECES += ["size", "mean", "std", "crop", "x", "mm", "names", "cat", "é", "&a", "*a", "\t", ";"]
typed = st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=20)
plain = st.none() | st.booleans() | st.integers(-3, 10**12) | st.floats() | typed
any_json = st.recursive(
    plain, lambda inner: st.lists(inner, max_size=5) | st.dictionaries(typed, inner, max_size=3), max_leaves=8
)


@contextlib.contextmanager
def saved(name, content):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(content.encode() if isinstance(content, str) else content)
        yield path


def mask_from(name, content):
    with saved(name, content) as path:
        return [read().values for read in annotations_in(path.parent).values()]


def with_one_value_changed(data, content):
    holder = content = json.loads(json.dumps(content))
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not isinstance(holder[key], dict | list) or data.draw(st.booleans()):
            holder[key] = data.draw(any_json)
            return json.dumps(content)
        holder = holder[key]


some_text = st.text(min_size=1, max_size=8).filter(str.strip)
