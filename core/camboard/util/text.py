"""Wording that messages share: lists of names, spelling suggestions, and paths cut to their base names."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path


def suggestion(name: str, known: Iterable[str]) -> str:
    """A "Did you mean ...?" sentence to append to an error, with a leading space. It is empty if no name is close."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(repr(by_folded[match]) for match in close)}?" if close else ""


def listed(names: Iterable[str], most: int = 4) -> str:
    """Joins names as a sentence would, and only counts those after the first `most`.

    >>> listed("abcdef", most=2)
    'a, b and 4 more'
    """
    items = list(names)
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(count: int, noun: str) -> str:
    """A number with its noun, as in "1 map" and "2 maps"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def size_in_words(size: int) -> str:
    """A number of bytes as a person would say it.

    >>> size_in_words(48_200), size_in_words(46_800_000)
    ('48 kB', '47 MB')
    """
    if size >= 10**9:
        return f"{size / 10**9:.1f} GB"
    return f"{size / 10**6:.0f} MB" if size >= 10**6 else f"{size / 10**3:.0f} kB"


def percent(probability: float) -> str:
    """A probability as a percentage that is never rounded to 0% or 100%.

    >>> [percent(p) for p in (0.5, 0.004, 1e-7, 0.99999)]
    ['50%', '0.4%', '<0.1%', '>99.9%']
    """
    if probability < 0.001 or probability > 0.999:
        return "<0.1%" if probability < 0.5 else ">99.9%"
    return f"{probability:.0%}" if 0.1 <= probability <= 0.99 else f"{probability:.1%}"


def numbered_apart(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that an earlier one has.

    >>> numbered_apart(["a", "a", "b", "a"])
    ['a', 'a (2)', 'b', 'a (3)']
    """
    seen: Counter[str] = Counter()
    apart = []
    for given in names:
        name = given
        while seen[name]:
            seen[given] += 1
            name = f"{given} ({seen[given]})"
        seen[name] += 1
        apart.append(name)
    return apart


def unused_name(name: str, taken: Iterable[str]) -> str:
    """The name, with a number after it if it is taken."""
    return numbered_apart([*dict.fromkeys(taken), name])[-1]


def distinguishing_folders(paths: Sequence[Path | None]) -> list[str]:
    """For each path, the folders to put before its base name so that it differs from the others of that name.

    >>> distinguishing_folders([Path("runs/a/weights/best.pt"), Path("runs/b/weights/best.pt"), Path("runs/last.pt")])
    ['a/', 'b/', '']
    """
    prefixes: dict[Path | None, str] = {}
    for name in {path.name for path in paths if path}:
        folders = {
            path: path.parent.relative_to(path.anchor).parts[::-1] for path in paths if path and path.name == name
        }
        found = dict.fromkeys(folders, "")
        for level in range(max(map(len, folders.values()))):
            longer = {
                path: f"{parts[level]}/{found[path]}" if level < len(parts) else found[path]
                for path, parts in folders.items()
            }
            if len(set(longer.values())) > len(set(found.values())):
                found = longer
        prefixes.update(found.items())
    return [prefixes.get(path, "").encode(errors="replace").decode() for path in paths]


# One folder's name and the slash after it. A name may contain spaces, but must not run on into the next path.
_FOLDER = r"[^\\/\n\"':,;<>|]+(?<! )(?<! [.~])(?<! \.\.)[\\/]+"
# The start of a path: C:\, \\, /, ~/, ./ or ../. It does not match inside a word or a URL.
_START = r"(?<![\w/.])(?<!:(?=//))(?:[A-Za-z]:[\\/]+|\\\\|(?:~|\.\.?)?/)(?! )"
_FOLDERS = re.compile(rf"{_START}(?:{_FOLDER})+")
# Within quotes, a path runs to the closing quote, whatever its folders are called.
_QUOTED_FOLDERS = re.compile(rf"""(["']){_START}(?:\\.|(?!\1)[^\\\n])*(?:/|\\(?!['"]))(?=(?:(?!\1)[^\\/\n])*\1)""")
_LONGEST_PATH = 4096


def without_folders(text: str) -> str:
    """Cuts each path in a text to its base name, so that an error can be shared without showing the user's folders.

    >>> without_folders('File "/home/ann/runs, old/net.py", line 3; see https://a.org/b/c')
    'File "net.py", line 3; see https://a.org/b/c'
    """
    for folder in sorted(_existing_folders(text), key=len, reverse=True):
        # A slash and a plain name stay in its place, so that any folders after it are still seen to be a path's.
        text = re.sub(rf"(?={_START}){re.escape(folder)}", "/folder/", text)
    return _FOLDERS.sub("", _QUOTED_FOLDERS.sub(r"\1", text))


def _existing_folders(text: str) -> Iterator[str]:
    """The folders in a text that are on this machine. Only the disk can tell where a name with a comma ends."""
    for start in re.finditer(_START, text):
        rest = text[start.start() : start.start() + _LONGEST_PATH]
        for separator in list(re.finditer(r"""/|\\+(?!['"])""", rest))[1:]:
            folder = rest[: separator.end()]
            unescaped = re.sub(r"\\([\\'])", r"\1", folder)  # it may stand in a repr
            if not os.path.isdir(folder) and not os.path.isdir(unescaped):  # noqa: PTH112  (this one never raises)
                break
            yield folder
