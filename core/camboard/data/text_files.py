"""Turns a text file's bytes into text, or says that its encoding cannot be told.

UTF-8 and UTF-16 show themselves. The older encodings do not, and no library tells them apart in a few words.
Windows-1252 is taken only where it gives words as Western languages spell them. Chinese comes out as "Ã¨¹·".
"""

import json
import re

# Icelandic's letters are left out, since they are what Turkish looks like in Windows-1252.
# So are è after a vowel, and ì or ù within a word, which are what Czech looks like. Portuguese has ã before o or e, or
# in a few endings, and any other is Romanian.
_NOT_WESTERN = r"[^a-z]{3}|œ$|[aeo]è|[ìù].|(?<!ç)(?<!rom)(?<!irm)(?<!^[rl])ã(?![oe])"
_WESTERN_WORD = re.compile(rf"(?i)(?=.*[a-z])(?!.*({_NOT_WESTERN}))[a-zàáâãäåæçèéêëìíîïñòóôõöøœùúûüÿß]+")
# A sign after a plain letter or a digit, as in "45°", and a sign or a word of one letter between spaces.
_WESTERN_SIGN = re.compile(r"(?<=[A-Za-z0-9])[\u2019–°²×®™€]|(?<= )[–—×€àé](?= |\r?$)|µ(?=[mgl])|\xa0", re.MULTILINE)
_UNKNOWN = "it is not in UTF-8, and its encoding cannot be told. Save it as UTF-8"


def text_of(data: bytes) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252. Raises ValueError if it may be in another encoding."""
    if data.isascii() and b"\x1b$" in data:  # ISO-2022, as old Japanese and Korean files have it
        raise ValueError(_UNKNOWN)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("windows-1252", errors="replace")
    if "\0" in text:
        return text  # it is no text in any encoding
    for word in re.findall(r"(?:[A-Za-z]|[^\0-\x7f])+", _WESTERN_SIGN.sub(" ", text)):
        has_usual_case = word.islower() or word.isupper() or word.istitle()
        if not word.isascii() and not (_WESTERN_WORD.fullmatch(word) and has_usual_case):
            raise ValueError(_UNKNOWN)
    return text
