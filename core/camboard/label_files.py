"""A text, CSV or JSON file of class names -> the names in class order."""

import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import charset_normalizer

from camboard.errors import InputError
from camboard.files import check_size, read_bytes

MAX_BYTES = 5_000_000
_NAME_HEADERS = ("name", "classname", "labelname", "displayname", "label", "class", "category", "description")
_INDEX_HEADERS = ("index", "idx", "classindex", "classidx", "labelindex", "id", "classid", "labelid", "label", "class")
_NUMBER = re.compile(r"(\d{1,9})(?:[.,]0+)?")
_NUMBERED_LINE = re.compile(r"\{?\s*(\d{1,9})\s*[:.)=,;\s]\s*(\S.*)")


def read_labels(path: str | os.PathLike[str]) -> tuple[str, ...]:
    return parse_labels(read_bytes(path, MAX_BYTES), Path(path).name)


def parse_labels(data: bytes, file_name: str) -> tuple[str, ...]:
    check_size(file_name, len(data), MAX_BYTES)
    decoded = charset_normalizer.from_bytes(data, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    text = unicodedata.normalize("NFC", str(decoded or "")).strip("\ufeff\x1a \t\r\n")
    suffix = Path(file_name).suffix.lower()
    try:
        if "\0" in text or (data and decoded is None):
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
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return dict(pairs)


def _from_json(value: Any) -> list[str]:
    if isinstance(value, dict):
        for key in ("id2label", "label2id", "class_to_idx", "class_names", "classes", "labels", "names", "categories"):
            if isinstance(value.get(key), dict | list):
                return _from_json(value[key])
        if all(type(index) is int for index in value.values()) or not all(map(_NUMBER.fullmatch, value)):
            return _in_order((str(index), name) for name, index in value.items())
        return _in_order((index, _text(name)) for index, name in value.items())
    if not isinstance(value, list):
        raise ValueError("expected a list of names, or a mapping between indices and names")
    if value and all(isinstance(row, dict) for row in value):
        return _from_rows([list(value[0]), *([_text(row.get(key, "")) for key in value[0]] for row in value)])
    if value and all(isinstance(row, list) for row in value):
        return _from_rows([[_text(cell) for cell in row] for row in value])
    return [_text(name) for name in value]


def _text(name: Any) -> str:
    if isinstance(name, list) and name:  # Keras' class index holds [WordNet id, name]
        return _text(name[-1])
    if type(name) not in (str, int, float):
        raise ValueError(f"{json.dumps(name)[:40]} is not a class name")
    return str(name)


def _from_lines(text: str) -> list[str]:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) == 1 or any("\t" in line for line in lines):
        return _from_table(text)
    numbered = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    if len(numbered) == len(lines) and _counts([match[1] for match in numbered]):
        return _in_order((match[1], match[2].rstrip(",}").strip("'\"")) for match in numbered)
    return [re.sub(r"^n\d{8} +", "", line) for line in lines]


def _from_table(text: str) -> list[str]:
    text = re.sub(r"\A\"?sep=.\"?\s*", "", text)
    tables = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        tables.append([[cell.strip() for cell in row] for row in reader if "".join(row).strip()])
    rows = max(tables, key=lambda table: sum(len(row) > 1 for row in table))
    rows = [row for row in rows if any(row)]
    if len(rows) == 1 and not _NUMBER.fullmatch(rows[0][0]):
        return [cell for cell in rows[0] if cell]
    return _from_rows(rows)


def _from_rows(rows: list[list[str]]) -> list[str]:
    folded = [[re.sub(r"[\W_]", "", cell).lower().removesuffix("s" * (not cell.endswith("ss"))) for cell in row]
              for row in rows[:10]]  # fmt: skip
    known = {*_NAME_HEADERS, *_INDEX_HEADERS, "classe"}
    headed = [at for at, row in enumerate(folded) if known & set(row) and not any(map(str.isdecimal, row))]
    # In a single column only the first row can be a header: a later "label" is a class.
    start = next((at for at in headed if at == 0 or len(list(filter(None, rows[at]))) > 1), -1)
    header, body = folded[start] if start >= 0 else [], rows[start + 1 :]
    if start < 0 and any(sum(map(bool, row)) > 1 for row in body):
        first = next((at for at, row in enumerate(body) if any(map(_NUMBER.fullmatch, row))), 0)
        body = body[first:]
    width = max(map(len, body), default=0)
    columns = {at: cells for at in range(width) if any(cells := [(row + [""] * width)[at] for row in body])}
    if len(columns) < 2:
        return next(iter(columns.values()), [])

    def titled(titles: tuple[str, ...], among: list[int]) -> list[int]:
        return [at for title in titles for at in among if header[at : at + 1] == [title]]

    numeric = [at for at, cells in columns.items() if all(map(_NUMBER.fullmatch, cells))]
    index = (titled(_INDEX_HEADERS, numeric) or [at for at in numeric if _counts(columns[at])])[:1]
    others = [at for at in columns if at not in index]
    words = [at for at in others if not all(re.fullmatch(r"n?[\d.,]*", cell) for cell in columns[at])] or others
    names = titled(_NAME_HEADERS, words)[:1] or words
    if len(names) > 1:
        raise ValueError("several columns could hold the names; head the right one 'name'")
    if not index and (numeric or titled(_INDEX_HEADERS[:5], [at for at in others if at != names[0]])):
        index = [at for at in others if at != names[0]][:1] * (not header or not numeric)
    return _in_order(zip(columns[index[0]], columns[names[0]], strict=True)) if index else columns[names[0]]


def _counts(cells: list[str]) -> bool:
    """Whether the numbers count from 0 or 1, in any order."""
    numbers = sorted(int(re.split("[.,]", cell)[0]) for cell in cells)
    return numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _in_order(pairs: Iterable[tuple[str, str]]) -> list[str]:
    numbered = []
    for index, name in pairs:
        if not (number := _NUMBER.fullmatch(index)):
            raise ValueError(f"{index[:40]!r} (for {name[:40]!r}) is not a class index")
        numbered.append((int(number[1]), name))
    if numbered and not _counts([str(index) for index, _ in numbered]):
        raise ValueError("the indices must count from 0 or 1 with no gap or repeat")
    return [name for _, name in sorted(numbered)]
