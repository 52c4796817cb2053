"""A CSV file with a row for each image, which gives its label, its split, and groups such as its hospital."""

import csv
import io
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from camboard.batch.image_set import ImageItem, ImageLabel, ImageSet, Scan
from camboard.batch.schema import SCHEMA
from camboard.batch.splits import are_of_other_splits, kind_of_split, places_of, split_of_folder
from camboard.data.text_files import text_of
from camboard.data.windowing import Window
from camboard.errors import InputError
from camboard.util.arrays import digest
from camboard.util.files import read_bytes
from camboard.util.progress import Progress
from camboard.util.text import counted, listed

MAX_BYTES, MOST_COLUMNS = 200_000_000, 100
_MOST_SPLITS = 6
_SNIFFED = 5000  # characters that show the delimiter
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_NAMES = re.compile("(?i)file|im(a)?g|path|name|id$")
_FLAG = re.compile(r"(?i)i[sn]_.+|(is)?[a-z]+")  # so not "test_result", which says nothing of a split
_FOLDS = re.compile(r"(?i)((cv|k|data|eval)[-_ ]?)?(fold|partition|split|subset|set)([-_ ]?(id|idx|index|no|number))?")
_YES, _NO = ("true", "yes", "1", "1.0", "y"), ("false", "no", "0", "0.0", "n")
Record = dict[str, str]  # one row, by the columns' names


class DescribedImages(ImageSet):
    """Another set's images, with what a CSV file says of each. An image whose label changes is computed again."""

    def __init__(self, images: ImageSet, file: Path) -> None:
        self.name, self.folder, self._images, self._file = images.name, images.folder, images, file
        self._labels: dict[str, ImageLabel] = {}

    def scan(self, window: Window | None, progress: Progress) -> Scan:
        """Also reads the file. Raises InputError if it names none of the images."""
        scan = self._images.scan(window, progress)
        records = read_metadata(self._file, scan.stamps, notices := list(scan.notices), self.folder)
        has_labels = "label" in next(iter(records.values()))
        self._labels = {name: _label(records.get(name, {}).get("label", "")) for name in scan.stamps if has_labels}
        splits = scan.splits | {name: own["split"] for name, own in records.items() if own.get("split")}
        if not splits and kind_of_split(self._file.stem):  # as Kaggle's train.csv
            splits = dict.fromkeys(records, self._file.stem)
        groups = {
            name: {key: own[key] for key in own if key not in ("label", "split")} for name, own in records.items()
        }
        stamps = {name: digest(stamp, self._labels.get(name))[:32] for name, stamp in scan.stamps.items()}
        if missing := [name for name in stamps if name not in records]:
            notices.append(f"{self._file.name} has no row for {counted(len(missing), 'image')}: {listed(missing, 3)}.")
        if not has_labels:
            notices.append(f"{self._file.name} has no column called label, so the labels are the images' folders.")
        return replace(scan, stamps=stamps, splits=splits, groups=groups, notices=notices)

    def read(self, names: Collection[str], skipped: dict[str, str]) -> Iterator[ImageItem]:
        """Reads each image, and gives it the file's label."""
        return (replace(one, label=self._labels.get(one.name, one.label)) for one in self._images.read(names, skipped))


def read_metadata(
    file: Path, images: Collection[str], notices: list[str] | None = None, folder: Path | None = None
) -> dict[str, Record]:
    """The row of each image that has one, without the column that names it. Raises InputError if it cannot be used."""
    header, *rows = _table(file)
    keys = [_key(name) for name in header]
    if len(keys) > MOST_COLUMNS or len(set(keys) - {""}) < len(keys) - keys.count(""):
        raise InputError(f"{file.name} must have at most {MOST_COLUMNS} columns, each with a name of its own.")
    _name_the_split(keys, rows)
    find, folders = _image_finder(images), [at for at, key in enumerate(keys) if key in ("split", "label")]

    home, own_split = file.resolve().parent, [split_of_folder(folder) or ""]
    beside = (
        [[home.relative_to(folder.resolve()).as_posix()]] if folder and home.is_relative_to(folder.resolve()) else []
    )
    if len({place.split for place in places_of(images).values()}) == 1:
        # The file may cover all the splits, and the folder be only one of them.
        rows = [row for row in rows if not are_of_other_splits(own_split, _folders_in(row))] or rows

    def image_of(value: str, row: Sequence[str]) -> str | None:
        """The file's own folder tells namesakes apart, and so does a row's split or label."""
        within = [[row[at] for at in some] for count in (2, 1) for some in itertools.permutations(folders, count)]
        return find(value) or next(filter(None, (find("/".join([*one, value])) for one in (*within, *beside))), None)

    named = [[image_of(row[at], row) for row in rows] for at in range(len(keys))]
    if not any(any(own) for key, own in zip(keys, named, strict=True) if key not in ("label", "split")):
        first = listed(rows[0], 4)
        raise InputError(
            f"No column of {file.name} names the images. They are {listed(images, 2)}; its first row is {first}."
        )
    column = _naming_column(keys, named, file.name)
    records: dict[str, Record] = {}
    for image, row in zip(named[column], rows, strict=True):
        record = {key: value for at, (key, value) in enumerate(zip(keys, row, strict=True)) if key and at != column}
        if not image:
            continue
        known = records.setdefault(image, record)
        if known.get("split") != record.get("split"):  # They are namesakes, and the folder has one of them.
            if not any(own_split):
                raise InputError(f"{file.name} puts {image} in two splits. Write each image's folder before its name.")
            records[image] = known if are_of_other_splits(own_split, [record["split"]]) else record
        elif known.get("label") != record.get("label"):
            raise InputError(f"{file.name} gives {image} several labels, and camboard takes one for each image.")
    unmatched = [row[column] for image, row in zip(named[column], rows, strict=True) if not image]
    if unmatched and notices is not None:
        some = listed(unmatched, 3)
        notices.append(f"{len(unmatched)} of the rows of {file.name} name no image here, or several: {some}.")
    return records


def _folders_in(row: Sequence[str]) -> list[str]:
    """The folders of any path in a row."""
    return [part for value in row for part in _plain(value).split("/")[:-1]]


def _naming_column(keys: Sequence[str], named: Sequence[Sequence[str | None]], file: str) -> int:
    """Which column names the images. Numbers in any may name 0.jpg and 1.jpg, so it raises InputError if two could."""

    def rank(at: int) -> tuple[bool, bool, int, bool]:
        counts_rows = bool(re.fullmatch(r"(?i)|unnamed: \d+|index", keys[at]))  # as pandas writes its own numbers
        count = len(set(named[at]) - {None}) if keys[at] not in ("label", "split") else 0
        return count > 0, not counts_rows and count > len(named[at]) / 10, count, bool(_NAMES.search(keys[at]))

    best, *rest = sorted(range(len(keys)), key=rank, reverse=True)
    if rest and rank(rest[0]) == rank(best) and named[rest[0]] != named[best]:
        raise InputError(
            f"Both {keys[best]} and {keys[rest[0]]} could name the images in {file}. Remove the other one."
        )
    return best


def _name_the_split(keys: list[str], rows: Sequence[list[str]]) -> None:
    """Calls a column "split" if it says which split each image is in, in words, by number or as is_valid does."""
    for at, key in enumerate(keys):
        values = {row[at] for row in rows} - {""}
        kinds = (
            Counter(kind_of_split(row[at]) for row in rows if not re.search(r"[/\\.]", row[at]))
            if len(values) <= _MOST_SPLITS
            else Counter()
        )
        has_splits = len(kinds.keys() - {None}) > 1 and kinds[None] < len(rows) / 4
        is_flag = values and {one.casefold() for one in values} <= {*_YES, *_NO}
        if "split" not in keys and is_flag and _FLAG.fullmatch(key) and (kind := kind_of_split(key)):
            for row in (row for row in rows if row[at]):
                row[at] = kind if row[at].casefold() in _YES else "test" if kind == "train" else "train"
            keys[at] = "split"
        elif "split" not in keys and (has_splits or (key != "label" and kinds["train"] >= len(rows) / 2)):
            keys[at] = "split"
    if "split" not in keys and (folds := [at for at, key in enumerate(keys) if _FOLDS.fullmatch(key)]):
        keys[folds[0]] = "split" if len({row[folds[0]] for row in rows}) > 1 else keys[folds[0]]


def _table(file: Path) -> list[list[str]]:
    """The header and at least one row, all of one length."""
    try:
        text = text_of(read_bytes(file, MAX_BYTES)).lstrip("\ufeff")
        start = text[:_SNIFFED].splitlines()
        # Excel writes semicolons in many countries.
        delimiter = max(";\t,", key=lambda one: sum(one in line for line in start))
        lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = [[value.strip() for value in row] for row in lines if any(map(str.strip, row))]
    except InputError:
        raise
    except (ValueError, csv.Error) as error:
        raise InputError(f"{file.name} cannot be read as a CSV file: {error}.") from error
    if any(_DECIMAL_COMMA.fullmatch(value) for row in rows for value in row) and delimiter != ",":
        rows = [[_with_a_point(value) for value in row] for row in rows]
    filled = [sum(map(bool, row)) for row in rows]
    if filled and statistics.median(filled) > 2:  # A title or a note may stand above the names of the columns.
        rows = rows[next(at for at, count in enumerate(filled) if count >= statistics.median(filled) - 1) :]
    if len(rows) < 2:
        raise InputError(f"{file.name} needs a line of column names, and then a line for each image.")
    width = len(rows[0])
    if long := next((row for row in rows if any(row[width:])), None):
        raise InputError(f"{file.name} has a row with more values than there are columns: {listed(long, 4)}.")
    return [[*row, *[""] * width][:width] for row in rows]


def _with_a_point(value: str) -> str:
    """A number as Python reads it, from a file with decimal commas. There a point or a space parts the thousands."""
    is_number = _DECIMAL_COMMA.fullmatch(value) or re.fullmatch(r"-?\d{1,3}([. ]\d{3})+(,\d+)?", value)
    return re.sub("[. ]", "", value).replace(",", ".") if is_number else value


def _key(name: str) -> str:
    """A column's name in the table. One that the table has already gets a prefix."""
    if name.casefold() in ("label", "split"):
        return name.casefold()
    return f"metadata_{name}" if name in (*SCHEMA.names, "truth") else name


def _plain(name: str) -> str:
    return name.replace("\\", "/").casefold().removeprefix("./")


def _image_finder(images: Collection[str]) -> Callable[[str], str | None]:
    """Gives the one image that a value names: by an ending of its path, even without its suffix, or a longer path."""
    forms = {image: (_plain(image), str(PurePosixPath(_plain(image)).with_suffix(""))) for image in images}
    pairs = {(ending, image) for image, own in forms.items() for name in own for ending in _endings(name)}
    counts = Counter(ending for ending, _ in pairs)
    by_ending = {ending: image for ending, image in pairs if counts[ending] == 1}
    whole = {name: image for image, own in forms.items() for name in own}

    def find(value: str) -> str | None:
        longer = (whole[ending] for ending in _endings(_plain(value)) if ending in whole)
        return by_ending.get(_plain(value)) or next(longer, None)

    return find


def _endings(name: str) -> Sequence[str]:
    parts = name.split("/")
    return ["/".join(parts[at:]) for at in range(len(parts))]


def _label(text: str) -> ImageLabel:
    """A whole number is also an index, for a model that has no class of that name."""
    number = re.fullmatch(r"(\d{1,9})(\.0*)?", text)
    return ImageLabel(number[1], int(number[1])) if number else ImageLabel(None if text in ("", "nan", "NaN") else text)
