"""The photos that come with camboard, so that it can be tried without any of one's own. CREDITS.md credits them."""

import functools
from pathlib import Path

from PIL import Image, ImageOps

from camboard.data.geometry import Frame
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


def write_sample_folder(folder: Path) -> None:
    """Writes a small dataset to try a batch on: six crops of each photo, in subfolders named after ImageNet classes."""
    boxes = [  # left, top, right and bottom, as shares of the photo
        (0, 0, 1, 1),
        (0, 0, 0.7, 0.8),
        (0.3, 0, 1, 0.8),
        (0, 0.2, 0.7, 1),
        (0.3, 0.2, 1, 1),
        (0.2, 0.15, 0.8, 0.85),
    ]
    for name, label in {"cat": "Egyptian cat", "coffee": "espresso", "rocket": "missile"}.items():
        image = sample(name).image
        (folder / label).mkdir(parents=True)
        for number, box in enumerate(boxes, 1):
            image.crop(Frame(*box).box(image.size)).save(folder / label / f"crop {number}.png", compress_level=1)
