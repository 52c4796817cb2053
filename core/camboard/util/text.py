"""Wording that messages share: lists of names, spelling suggestions, and paths cut to their base names."""

import difflib
import re
from collections.abc import Iterable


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
# The start of a path (C:\, \\, /, ~/, ./ or ../) and all its folders. It does not match inside a word or a URL.
_ABSOLUTE = re.compile(rf"(?<![\w/.])(?<!:(?=//))(?:[A-Za-z]:[\\/]+|\\\\|(?:~|\.\.?)?/)(?! )(?:{_FOLDER})+")


def without_folders(text: str) -> str:
    """Cuts each path in a text to its base name, so that an error can be shared without showing the user's folders.

    >>> without_folders('File "/home/ann/my runs/net.py", line 3; see https://a.org/b/c')
    'File "net.py", line 3; see https://a.org/b/c'
    """
    return _ABSOLUTE.sub("", text)
