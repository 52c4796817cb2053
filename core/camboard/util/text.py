"""Wording that messages share: lists of names, spelling suggestions, and paths cut to their base names."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator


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
