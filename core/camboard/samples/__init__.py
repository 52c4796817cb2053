"""The photos that come with camboard, so that it can be tried without any of one's own. CREDITS.md credits them."""

import functools
from pathlib import Path

from PIL import Image, ImageOps

from camboard.data.images import ImageSource, Photo, load_photo
from camboard.data.windowing import Window
from camboard.errors import InputError

PREFIX = "sample:"
SAMPLES = {"cat-and-coffee": "Cat and coffee", "cat": "Cat", "coffee": "Coffee", "rocket": "Rocket"}  # with titles
_FILES = {"cat": "chelsea.png", "coffee": "coffee.png", "rocket": "rocket.jpg"}


@functools.cache
def sample(name: str) -> Photo:
    """The bundled photo with this name, one of `SAMPLES`. "cat-and-coffee" is two of the others side by side."""
    if name in _FILES:
        return Photo(f"{name}.png", load_photo(Path(__file__).with_name(_FILES[name])).image)
    if name not in SAMPLES:
        raise InputError(f"There is no sample {name!r}. Choose from {', '.join(SAMPLES)}.")
    both = Image.new("RGB", (600, 300))
    for left, half in ((0, "cat"), (300, "coffee")):
        both.paste(ImageOps.fit(sample(half).image, (300, 300)), (left, 0))
    return Photo(f"{name}.png", both)


def photo_from(source: ImageSource, window: Window | None = None) -> Photo:
    """Loads the image that a user named: a path, a PIL image, or `sample:NAME` for a bundled photo."""
    named = isinstance(source, str | Path) and str(source).startswith(PREFIX)
    return load_photo(sample(str(source).removeprefix(PREFIX)) if named else source, window)
