"""Wording that messages share: lists of names, spelling suggestions, and paths cut to their base names."""

import difflib
import re
from collections.abc import Iterable


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence naming the closest known names, with a leading space; empty when none is close."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(repr(by_folded[match]) for match in close)}?" if close else ""


def listed(names: Iterable[str], most: int = 4) -> str:
    """
    >>> listed("abcdef", most=2)
    'a, b and 4 more'
    """
    items = list(names)
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


_FOLDER = r"[^\\/\n\"':,;<>|]+(?<! )(?<! [.~])(?<! \.\.)[\\/]+"
_ABSOLUTE = re.compile(rf"(?<![\w/.])(?<!:(?=//))(?:[A-Za-z]:[\\/]+|\\\\|(?:~|\.\.?)?/)(?! )(?:{_FOLDER})+")


def without_folders(text: str) -> str:
    """Text from a library or a traceback, with each path cut to its base name, so that it can be sent on.

    >>> without_folders('File "/home/ann/my runs/net.py", line 3; see https://a.org/b/c')
    'File "net.py", line 3; see https://a.org/b/c'
    """
    return _ABSOLUTE.sub("", text)
