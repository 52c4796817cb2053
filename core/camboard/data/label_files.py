"""Reads a model's class names, in class order, from a file.

Libraries do the parsing: JSON, YAML (which also reads a printed Python list or dict), and CSV. A file that could be
read in several ways is refused with the reason, because a wrong guess would misname every map.
"""

import csv
import json
import os
import re
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from camboard.data.label_tables import NUMBER, counts, in_index_order, names_in_rows, names_in_table
from camboard.data.text_files import text_of
from camboard.errors import InputError
from camboard.util.files import check_size, read_bytes

MAX_BYTES = 5_000_000
# The keys under which files and checkpoints keep their classes. Those that give each index come first.
LABEL_KEYS = (
    *("id2label", "label2id", "class_to_idx", "idx_to_class", "class_indices"),
    *("class_names", "label_names", "classes", "labels", "names", "categories"),
)
_PYTHON_LIST = re.compile(r"(?s)(?:[\w.]+\s*=\s*)?(?:(\[.*\]?|\{.*\}?)|\((.*['\"].*)\))")
_QUOTED_ITEM = re.compile(r"""(?:\d+:\s*)?(?:'[^']*'|"[^"]*"),""")
_YAML_KEY = re.compile(rf"(?m)^(?:{'|'.join(LABEL_KEYS)})\s*:")
_PRINTED_CALL = re.compile(r"(?s)\A[\w.]+\((\[.*\]|\{.*\})(?:,\s*dtype=.*)?\)\Z")  # as in dict_keys([...])
_INDEX_FIRST = re.compile(
    r"(?i)(?:class\s*)?(?P<index>\d{1,9})(?:\s+[-–]\s+|\s*(?:[-=]>|[:)=])\s*|\.(?!\d)\s*|\s+)(?P<name>\S.*)"
)
_INDEX_LAST = re.compile(r"(?P<name>.*?\S)(?:\s+[-–]\s+|\s*(?:[-=]>|[:=(])\s*|\s+)(?P<index>\d{1,9})\)?")
_LEAST_DISTINCT = 0.7  # the share of the names that must differ once their numbers are taken off
_SETTLE = 'Write them in class order as a JSON list, as in ["ant", "bee"]'


def read_labels(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """The class names in a label file, in class order. Raises InputError if it cannot be read or understood."""
    return parse_labels(read_bytes(path, MAX_BYTES), Path(path).name)


def parse_labels(data: bytes, file_name: str) -> tuple[str, ...]:
    """The class names in a label file's bytes. `file_name` hints at the format, and names the file in errors."""
    check_size(file_name, len(data), MAX_BYTES)
    try:
        text = unicodedata.normalize("NFC", text_of(data)).strip("\ufeff\x1a \t\r\n")
        names = [" ".join(name.split()) for name in _names(text, Path(file_name).suffix.lower())]
        if not names:
            raise ValueError("it holds no names")
        if "" in names:
            raise ValueError(f"class {names.index('')} has no name")
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"Cannot read labels from {file_name}: line {line}: {error.problem}. {_SETTLE}.") from error
    except (ValueError, csv.Error, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read labels from {file_name}: {error}.") from error
    return tuple(names)


def names_in(value: Any) -> list[str]:
    """The names in a list, a list of rows, or a mapping in either direction, perhaps under one of `LABEL_KEYS`.

    Raises ValueError if they cannot be told.
    """
    if isinstance(value, dict):
        if key := next((key for key in LABEL_KEYS if isinstance(value.get(key), dict | list | tuple)), None):
            return names_in(value[key])
        to_index = all(type(index) is int for index in value.values())
        if to_index and not all(type(key) is int for key in value):
            return in_index_order((str(index), _text(name)) for name, index in value.items())
        if any(NUMBER.fullmatch(str(key)) for key in value):
            return in_index_order((str(index), _text(name)) for index, name in value.items())
        return in_index_order((_text(index), _text(name)) for name, index in value.items())
    if not isinstance(value, list | tuple):
        raise ValueError("expected a list of names, or a mapping between indices and names")
    if value and all(isinstance(row, dict) for row in value):
        header = list(value[0])
        return names_in_rows([list(map(str, header)), *([_text(row.get(key, "")) for key in header] for row in value)])
    if value and all(isinstance(row, list) for row in value):
        return names_in_rows([[_text(entry) for entry in row] for row in value])
    return [_text(name) for name in value]


def _names(text: str, suffix: str) -> list[str]:
    if "\0" in text:
        raise ValueError("it is not a text, CSV, JSON or YAML file")
    if suffix == ".json" or _is_json(text):
        return names_in(json.loads(text, object_pairs_hook=_without_repeats))
    text = _PRINTED_CALL.sub(r"\1", text)
    if suffix in (".yaml", ".yml") or _YAML_KEY.search(text) or re.fullmatch(r"(?:- .*\n*)+", text):
        return names_in(yaml.load(text, _TextLoader))
    if (printed := _PYTHON_LIST.fullmatch(text)) and not re.match(r"\[[^]\n]*\][^\n]*\n", text):  # not "[UNK]" and more
        return names_in(yaml.load(printed[1] or f"[{printed[2]}]", _TextLoader))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) > 1 and all(map(_QUOTED_ITEM.fullmatch, lines[:-1])):
        inside = " ".join(lines)  # the inside of a Python list or dict, without its brackets
        return names_in(yaml.load(f"{{{inside}}}" if re.match(r"\d+:", inside) else f"[{inside}]", _TextLoader))
    is_table = len(lines) == 1 or "\t" in "".join(lines) or any(_has_column_of_numbers(lines, mark) for mark in ",;|")
    return names_in_table(text) if is_table or suffix in (".csv", ".tsv") else _names_in_lines(lines)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except ValueError:
        return False


class _TextLoader(yaml.BaseLoader):
    """Reads YAML with every value as it is written, so that the class "no" is not False, except for plain integers."""

    def construct_scalar(self, node: Any) -> Any:
        return int(node.value) if node.style is None and re.fullmatch(r"0|[1-9]\d{0,8}", node.value) else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise ValueError("a key is not a name or a number")
        return _without_repeats(self.construct_pairs(node, deep))


def _without_repeats(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Builds a mapping, and refuses a repeated key, which the parsers would let replace the first in silence."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return dict(pairs)


def _text(name: Any) -> str:
    """One parsed value as a name."""
    if isinstance(name, list) and name:  # Keras' class index contains [WordNet id, name]
        return _text(name[-1])
    if not isinstance(name, str) and type(name) not in (int, float):
        raise ValueError(f"{'null' if name is None else 'a ' + type(name).__name__} is not a class name")
    return str(name)


def _has_column_of_numbers(lines: list[str], delimiter: str) -> bool:
    """Whether most lines begin, or most end, with a number that this delimiter sets off. The rest may be headings."""
    rows = [[entry.strip(' "') for entry in line.strip(delimiter).split(delimiter)] for line in lines]
    numbered = (sum(len(row) > 1 and bool(NUMBER.fullmatch(row[end])) for row in rows) for end in (0, -1))
    return max(numbered) > len(rows) / 2


def _names_in_lines(lines: list[str]) -> list[str]:
    """The names in plain text with one on each line. An index beside each name, or a WordNet id, is dropped."""
    for pattern in (_INDEX_FIRST, _INDEX_LAST):
        pairs = [(match["index"], match["name"].strip("'\"")) for line in lines if (match := pattern.fullmatch(line))]
        # In "1 euro" and "2 euro", or "10 cats" and "20 dogs", the number is part of the name.
        if len(pairs) == len(lines) and len({name for _, name in pairs}) > _LEAST_DISTINCT * len(pairs):
            numbers = [int(index) for index, _ in pairs]
            if pattern is _INDEX_FIRST and lines == sorted(lines) and numbers != sorted(numbers):
                raise ValueError(
                    "its lines are sorted as text, as folder names are, and not by their numbers, so either order "
                    f"could be the classes'. {_SETTLE}"
                )
            if counts(index for index, _ in pairs) or (pattern is _INDEX_FIRST and min(numbers) < 2):
                return in_index_order(pairs)
    return [re.sub(r"^n\d{8} +", "", line) for line in lines]
