"""Finds the class names in a table, which may have a header, an index column, and columns of other things."""

import csv
import io
import re
from collections.abc import Iterable
from itertools import zip_longest

_NAME_HEADERS = ("name", "classname", "labelname", "displayname", "label", "class", "category", "description")
_INDEX_HEADERS = ("index", "idx", "classindex", "classidx", "labelindex")
_ID_HEADERS = ("id", "classid", "labelid")  # indices only where they are numbers
_SIZE_HEADERS = ("count", "image", "sample", "size", "total", "support")
_HEADERS = {title + end for title in _NAME_HEADERS + _INDEX_HEADERS + _ID_HEADERS for end in ("", "s", "es")}
NUMBER = re.compile(r"(\d{1,9})(?:[.,]0+)?")  # a whole number, which a spreadsheet may write as 3.0 or 3,0


def names_in_table(text: str) -> list[str]:
    """The names in delimited text. The delimiter is whichever one splits the most rows."""
    text = re.sub(r"\A\"?sep=.\"?\s*", "", text)  # Excel's line that names the delimiter
    tables = []
    for delimiter in ",;\t|\x1f":  # the last splits nothing
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        tables.append([[entry.strip() for entry in row] for row in reader])
    rows = [row for row in max(tables, key=lambda table: sum(len(row) > 1 for row in table)) if any(row)]
    if sum(len(row) > 1 for row in rows) <= len(rows) / 3:  # one column, with a stray delimiter in a name
        rows = [row for row in tables[-1] if any(row)]
    if len(rows) == 1 and not NUMBER.fullmatch(rows[0][0]) and not _HEADERS.issuperset(map(_bare, rows[0])):
        return [entry for entry in rows[0] if entry]
    return names_in_rows(rows)


def names_in_rows(rows: list[list[str]]) -> list[str]:
    """The names in a table: finds the column of names, and orders it by the column of indices if there is one."""
    header, body = _split_header(rows)
    columns = {at: entries for at, entries in enumerate(zip_longest(*body, fillvalue="")) if any(entries)}
    if len(columns) < 2:
        only_indices = any(title in _INDEX_HEADERS + _ID_HEADERS for at in columns for title in header[at : at + 1])
        return [] if only_indices else list(next(iter(columns.values()), ()))

    def headed(titles: tuple[str, ...], among: Iterable[int]) -> list[int]:
        """The first of these columns with one of the titles, as a list of one or none. Earlier titles win."""
        return [at for title in titles for at in among if header[at : at + 1] in ([title], [title + "s"])][:1]

    numeric = [at for at, entries in columns.items() if all(map(NUMBER.fullmatch, entries))]
    words = [at for at, entries in columns.items() if not all(re.fullmatch(r"n?[\d.,]*", entry) for entry in entries)]
    index = headed((*_INDEX_HEADERS, *_ID_HEADERS, "label", "class"), numeric) or headed(_INDEX_HEADERS, columns)
    # With a header, an untitled column of numbers is an index only if it counts; it may be the classes' sizes.
    sizes = headed(_SIZE_HEADERS, numeric)
    index = index or [at for at in numeric if not header or (counts(columns[at]) and at not in sizes)][:1]
    others = [at for at in columns if at not in index]
    names = headed(_NAME_HEADERS, words or others) or words or others
    if len(names) > 1:
        raise ValueError("several columns could hold the names; head the right one 'name'")
    return in_index_order(zip(columns[index[0]], columns[names[0]], strict=True)) if index else list(columns[names[0]])


def _split_header(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Splits a table into its header, in bare lower case, and its rows. Titles above and remarks below are dropped."""
    wide = [at for at, row in enumerate(rows) if sum(map(bool, row)) > 1]  # rows with several entries
    folded = [list(map(_bare, row)) for row in rows]
    if not wide:
        start = next((at + 1 for at, row in enumerate(folded[:4]) if _HEADERS & set(row)), 0)
        return folded[start - 1] if start else [], rows[start:]
    end = max([wide[-1], *(at for at, row in enumerate(rows) if NUMBER.fullmatch(row[0]))]) + 1
    numbered = [at for at in wide if any(map(NUMBER.fullmatch, rows[at]))]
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


def counts(entries: Iterable[str]) -> bool:
    """Whether the numbers, once sorted, run up from 0 or 1 with no gap or repeat, as class indices do."""
    numbers = sorted(int(re.split("[.,]", entry)[0]) for entry in entries)
    return numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def in_index_order(pairs: Iterable[tuple[str, str]]) -> list[str]:
    """The names of (index, name) pairs, sorted by index. The indices must count from 0 or 1."""
    numbered = []
    for index, name in pairs:
        if not (number := NUMBER.fullmatch(index)):
            raise ValueError(f"{index[:40]!r} (for {name[:40]!r}) is not a class index")
        numbered.append((int(number[1]), name))
    if numbered and not counts([str(index) for index, _ in numbered]):
        raise ValueError("the indices must count from 0 or 1 with no gap or repeat")
    return [name for _, name in sorted(numbered)]
