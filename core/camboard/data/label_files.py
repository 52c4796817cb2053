"""Reads a model's class names, in class order, from a text, CSV or JSON file.

People save labels in many layouts: one name a line, numbered lines, a spreadsheet, or a mapping in either direction.
A file that could be read in several ways is refused with the reason, because a wrong guess would misname every map.
"""

import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit

from camboard.errors import InputError
from camboard.util.files import check_size, read_bytes

MAX_BYTES = 5_000_000
_NAME_HEADERS = ("name", "classname", "labelname", "displayname", "label", "class", "category", "description")
_INDEX_HEADERS = ("index", "idx", "classindex", "classidx", "labelindex")
_ID_HEADERS = ("id", "classid", "labelid")  # indices only where they are numbers
_HEADERS = {title + end for title in _NAME_HEADERS + _INDEX_HEADERS + _ID_HEADERS for end in ("", "s", "es")}
_NUMBER = re.compile(r"(\d{1,9})(?:[.,]0+)?")  # a whole number, which a spreadsheet may write as 3.0 or 3,0
_NUMBERED_LINE = re.compile(r"\{?\s*(\d{1,9})\s*[:.)=,;\s]\s*(\S.*)")  # as in "3: cat", "3) cat" or "{3: 'cat',"


def read_labels(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """The class names in a label file, in class order. Raises InputError if it cannot be read or understood."""
    return parse_labels(read_bytes(path, MAX_BYTES), Path(path).name)


def parse_labels(data: bytes, file_name: str) -> tuple[str, ...]:
    """The class names in a label file's bytes. `file_name` hints at the format, and names the file in errors."""
    check_size(file_name, len(data), MAX_BYTES)
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    text = unicodedata.normalize("NFC", decoded or "").strip("\ufeff\x1a \t\r\n")
    suffix = Path(file_name).suffix.lower()
    try:
        if "\0" in text:
            raise ValueError("it is not a text, CSV or JSON file")
        if suffix == ".json" or text.startswith(('["', '{"', "[\n", "{\n")):
            names = _from_json(json.loads(text, object_pairs_hook=_without_repeats))
        else:
            names = _from_table(text) if suffix in (".csv", ".tsv") else _from_lines(text)
        names = [" ".join(name.split()) for name in names]
        if not names:
            raise ValueError("it holds no names")
        if "" in names:
            raise ValueError(f"class {names.index('')} has no name")
    except (ValueError, csv.Error, RecursionError) as error:
        raise InputError(f"Cannot read labels from {file_name}: {error}.") from error
    return tuple(names)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a JSON object, and refuses a repeated key, which `json` would let replace the first in silence."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return dict(pairs)


def _from_json(value: Any) -> list[str]:
    """The names in a list, a list of rows, or a mapping in either direction. Any may sit under a well-known key."""
    if isinstance(value, dict):
        for key in ("id2label", "label2id", "class_to_idx", "class_names", "classes", "labels", "names", "categories"):
            if isinstance(value.get(key), dict | list):
                return _from_json(value[key])
        if all(type(index) is int for index in value.values()) or not any(map(_NUMBER.fullmatch, value)):
            return _in_order((str(index), name) for name, index in value.items())
        return _in_order((index, _text(name)) for index, name in value.items())
    if not isinstance(value, list):
        raise ValueError("expected a list of names, or a mapping between indices and names")
    if value and all(isinstance(row, dict) for row in value):
        return _from_rows([list(value[0]), *([_text(row.get(key, "")) for key in value[0]] for row in value)])
    if value and all(isinstance(row, list) for row in value):
        return _from_rows([[_text(entry) for entry in row] for row in value])
    return [_text(name) for name in value]


def _text(name: Any) -> str:
    """One JSON value as a name."""
    if isinstance(name, list) and name:  # Keras' class index contains [WordNet id, name]
        return _text(name[-1])
    if type(name) not in (str, int, float):
        raise ValueError(f"{json.dumps(name)[:40]} is not a class name")
    return str(name)


def _from_lines(text: str) -> list[str]:
    """The names in plain text with one on each line. An index or a WordNet id before the name is dropped."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) == 1 or any("\t" in line for line in lines):
        return _from_table(text)
    pairs = [(match[1], match[2].rstrip(",}").strip("'\"")) for match in map(_NUMBERED_LINE.fullmatch, lines) if match]
    # "1 euro" and "2 euro" are names, and so are "10 cats" and "20 dogs".
    numbered = pairs and len(pairs) == len(lines) and min(int(index) for index, _ in pairs) < 2
    if numbered and len({name for _, name in pairs}) > len(pairs) / 2:
        return _in_order(pairs)
    return [re.sub(r"^n\d{8} +", "", line) for line in lines]


def _from_table(text: str) -> list[str]:
    """The names in delimited text. The delimiter is whichever one splits the most rows."""
    text = re.sub(r"\A\"?sep=.\"?\s*", "", text)  # Excel's line that names the delimiter
    tables = []
    for delimiter in ",;\t|\x1f":  # the last splits nothing
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        tables.append([[entry.strip() for entry in row] for row in reader])
    rows = [row for row in max(tables, key=lambda table: sum(len(row) > 1 for row in table)) if any(row)]
    if sum(len(row) > 1 for row in rows) <= len(rows) / 3:  # one column, with a stray delimiter in a name
        rows = [row for row in tables[-1] if any(row)]
    if len(rows) == 1 and not _NUMBER.fullmatch(rows[0][0]) and not _HEADERS.issuperset(map(_bare, rows[0])):
        return [entry for entry in rows[0] if entry]
    return _from_rows(rows)


def _from_rows(rows: list[list[str]]) -> list[str]:
    """The names in a table: finds the column of names, and orders it by the column of indices if there is one."""
    header, body = _split_header(rows)
    columns = {at: entries for at, entries in enumerate(zip_longest(*body, fillvalue="")) if any(entries)}
    if len(columns) < 2:
        only_indices = any(title in _INDEX_HEADERS + _ID_HEADERS for at in columns for title in header[at : at + 1])
        return [] if only_indices else list(next(iter(columns.values()), ()))

    def headed(titles: tuple[str, ...], among: Iterable[int]) -> list[int]:
        """The first of these columns with one of the titles, as a list of one or none. Earlier titles win."""
        return [at for title in titles for at in among if header[at : at + 1] in ([title], [title + "s"])][:1]

    numeric = [at for at, entries in columns.items() if all(map(_NUMBER.fullmatch, entries))]
    words = [at for at, entries in columns.items() if not all(re.fullmatch(r"n?[\d.,]*", entry) for entry in entries)]
    index = headed((*_INDEX_HEADERS, *_ID_HEADERS, "label", "class"), numeric) or headed(_INDEX_HEADERS, columns)
    # With a header, an untitled column of numbers is an index only if it counts; it may be the classes' sizes.
    index = index or [at for at in numeric if not header or _counts(columns[at])][:1]
    others = [at for at in columns if at not in index]
    names = headed(_NAME_HEADERS, words or others) or words or others
    if len(names) > 1:
        raise ValueError("several columns could hold the names; head the right one 'name'")
    return _in_order(zip(columns[index[0]], columns[names[0]], strict=True)) if index else list(columns[names[0]])


def _split_header(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Splits a table into its header, in bare lower case, and its rows. Titles above and remarks below are dropped."""
    wide = [at for at, row in enumerate(rows) if sum(map(bool, row)) > 1]  # rows with several entries
    folded = [list(map(_bare, row)) for row in rows]
    if not wide:
        start = next((at + 1 for at, row in enumerate(folded[:4]) if _HEADERS & set(row)), 0)
        return folded[start - 1] if start else [], rows[start:]
    end = max([wide[-1], *(at for at, row in enumerate(rows) if _NUMBER.fullmatch(row[0]))]) + 1
    numbered = [at for at in wide if any(map(_NUMBER.fullmatch, rows[at]))]
    if numbered:
        start = numbered[0]
    elif _HEADERS & set(folded[wide[0]]):
        start = wide[0] + 1
    else:
        start = wide[0]
    return folded[start - 1] if start else [], rows[start:end]


def _bare(title: str) -> str:
    """A column's title in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", title).lower()


def _counts(entries: Iterable[str]) -> bool:
    """Whether the numbers count from 0 or 1, in any order."""
    numbers = sorted(int(re.split("[.,]", entry)[0]) for entry in entries)
    return numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _in_order(pairs: Iterable[tuple[str, str]]) -> list[str]:
    """The names of (index, name) pairs, sorted by index. The indices must count from 0 or 1."""
    numbered = []
    for index, name in pairs:
        if not (number := _NUMBER.fullmatch(index)):
            raise ValueError(f"{index[:40]!r} (for {name[:40]!r}) is not a class index")
        numbered.append((int(number[1]), name))
    if numbered and not _counts([str(index) for index, _ in numbered]):
        raise ValueError("the indices must count from 0 or 1 with no gap or repeat")
    return [name for _, name in sorted(numbered)]
