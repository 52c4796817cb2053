"""Crops of two sample photos, and a tag to plant on them, for the example of a shortcut."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from camboard.samples import sample

LABELS = ("cat", "coffee")
SIDE = 128  # pixels
_TAG_SQUARE = 6  # pixels; the tag is four by four of these


def crops(label: str, count: int, seed: int) -> Iterator[Image.Image]:
    """Random crops of one of the photos. They are turned and scaled, so that no two have a patch in common."""
    photo, generator = sample(label).image, np.random.default_rng(seed)
    for _ in range(count):
        side = generator.uniform(0.45, 0.65) * photo.height
        left, top = (np.array(photo.size) - side) / 2 + generator.uniform(-0.08, 0.08, 2) * photo.size
        turned = photo.rotate(generator.uniform(-60, 60), Image.Resampling.BILINEAR)
        yield turned.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + side, top + side))


def tagged(image: Image.Image) -> Image.Image:
    """A copy of the image with a chequered tag in its bottom right corner."""
    draw, start = ImageDraw.Draw(copy := image.copy()), SIDE - 5 * _TAG_SQUARE
    for row, column in np.ndindex(4, 4):
        left, top = start + column * _TAG_SQUARE, start + row * _TAG_SQUARE
        draw.rectangle((left, top, left + _TAG_SQUARE, top + _TAG_SQUARE), "blue" if (row + column) % 2 else "white")
    return copy


def write_planted_folder(folder: Path) -> None:
    """Writes a small dataset, with a subfolder for each label, in which every cat has the tag."""
    for seed, label in enumerate(LABELS):
        (folder / label).mkdir(parents=True)
        for number, image in enumerate(crops(label, 16, seed), 1):
            (tagged(image) if label == "cat" else image).save(folder / label / f"{number}.png", compress_level=1)
