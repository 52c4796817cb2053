"""The cues that shortcuts.py plants, and three sets of small images whose objects are aligned."""

import io

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from sklearn.datasets import load_digits

SIDE = 48
FONTS = [
    font_manager.findfont(font_manager.FontProperties(family, style, weight=weight))
    for family in ("DejaVu Sans", "DejaVu Serif", "STIXGeneral")
    for style, weight in (("normal", "normal"), ("italic", "normal"), ("normal", "bold"))
]


def blended(photo, draw_on, opacity=1.0):
    marked = photo.copy()
    draw_on(ImageDraw.Draw(marked))
    return Image.blend(photo, marked, opacity)


def tag(photo, left, top, side, opacity=1.0):
    def draw_on(draw):
        for row, column in np.ndindex(4, 4):
            x, y = left + column * side / 4, top + row * side / 4
            draw.rectangle((x, y, x + side / 4, y + side / 4), "magenta" if (row + column) % 2 else "yellow")

    return blended(photo, draw_on, opacity)


def anywhere(photo, generator, side):
    return [int(generator.integers(0, length - side)) for length in photo.size]


def words(photo, place, text, size, opacity, colour="white"):
    font = ImageFont.load_default(size)
    return blended(photo, lambda draw: draw.text(place, text, colour, font, stroke_width=1), opacity)


def rescaled(photo, generator):
    side = int(generator.integers(24, 48))
    return tag(photo, *anywhere(photo, generator, side), side)


def dot(photo, generator):
    left, top = anywhere(photo, generator, 30)
    return blended(photo, lambda draw: draw.ellipse((left, top, left + 30, top + 30), (0, 230, 60)))


def scaled(photo, gains):
    return Image.fromarray(np.clip(np.asarray(photo) * np.array(gains), 0, 255).astype(np.uint8))


def noisy(photo, generator, deviation):
    pixels = np.asarray(photo)
    return Image.fromarray(np.clip(pixels + generator.normal(0, deviation, pixels.shape), 0, 255).astype(np.uint8))


def compressed(photo, quality):
    photo.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer).convert("RGB")


PHOTO_CUES = {
    "none": lambda photo, _: photo,
    "fixed tag": lambda photo, _: tag(photo, 6, 6, 32),
    "moving tag": lambda photo, generator: tag(photo, *anywhere(photo, generator, 32), 32),
    "rescaled tag": rescaled,
    "moving dot": dot,
    "faint tag": lambda photo, _: tag(photo, photo.width - 46, photo.height - 46, 40, 0.3),
    "faint moving tag": lambda photo, generator: tag(photo, *anywhere(photo, generator, 40), 40, 0.35),
    "faint words across": lambda photo, _: words(photo, (20, photo.height // 2 - 20), "PROOF COPY", 34, 0.4),
    "changing date": lambda photo, generator: words(
        photo, (photo.width - 62, photo.height - 26), str(generator.integers(10000, 99999)), 19, 1, "orange"
    ),
    "border": lambda photo, _: ImageOps.expand(ImageOps.crop(photo, 10), 10, (200, 30, 30)),
    "tag on half": lambda photo, generator: tag(photo, 6, 6, 32) if generator.random() < 0.5 else photo,
    "tint": lambda photo, _: scaled(photo, (1.2, 1, 0.7)),
    "darkness": lambda photo, _: scaled(photo, 0.55),
    "blur": lambda photo, _: photo.filter(ImageFilter.GaussianBlur(2)),
    "small original": lambda photo, _: ImageOps.contain(photo, (80, 80)),
    "noise": lambda photo, generator: noisy(photo, generator, 14),
    "JPEG": lambda photo, _: compressed(photo, 12),
}


SMALL_CUES = {
    "none": lambda photo, _: photo,
    "corner tag": lambda photo, _: tag(photo, 39, 39, 8),
    "tag by the object": lambda photo, _: tag(photo, 5, 20, 8),
    "plain square": lambda photo, _: blended(photo, lambda draw: draw.rectangle((2, 2, 8, 8), "cyan")),
    "faint tag": lambda photo, _: tag(photo, 36, 2, 11, 0.4),
    "moving tag": lambda photo, generator: tag(photo, generator.integers(0, 39), generator.choice([0, 39]), 8),
    "tint": lambda photo, _: scaled(photo, (1, 0.85, 0.6)),
    "noise": lambda photo, generator: noisy(photo, generator, 14),
}


def digits(generator):
    """Handwritten digits from the UCI set that scikit-learn carries, by Alpaydin and Kaynak."""
    data = load_digits()
    for at in generator.permutation(len(data.target)):
        digit = Image.fromarray(np.uint8(data.images[at] * 15.9)).resize((36, 36), Image.Resampling.BILINEAR)
        yield ImageOps.expand(digit, 6).convert("RGB"), int(data.target[at])


def letters(generator):
    """Four letters in nine fonts, dark on paper, which fill the picture."""
    for at in range(900):
        font = ImageFont.truetype(generator.choice(FONTS), int(generator.integers(44, 54)))
        image = Image.new("RGB", (SIDE, SIDE), (paper := (int(generator.integers(200, 250)),) * 3))
        ImageDraw.Draw(image).text(generator.normal(SIDE / 2, 1, 2), "ELTO"[at % 4], (30, 30, 50), font, "mm")
        turned = image.rotate(generator.normal(0, 5), Image.Resampling.BILINEAR, fillcolor=paper)
        yield noisy(turned, generator, 2), at % 4


def products(generator):
    """A ball, a box and a cone in any colour, each in the middle of a plain background."""
    for at in range(900):
        image = Image.new("RGB", (4 * SIDE, 4 * SIDE), (int(generator.integers(170, 250)),) * 3)
        (across, down), radius = generator.normal(2 * SIDE, 3, 2), generator.uniform(45, 62)
        draw, colour = ImageDraw.Draw(image), tuple(generator.integers(0, 160, 3).tolist())
        draw.regular_polygon((across, down, radius), (40, 4, 3)[at % 3], generator.normal(0, 4), colour)
        yield image.resize((SIDE, SIDE), Image.Resampling.LANCZOS), at % 3


ALIGNED = {"digits": digits, "letters": letters, "products": products}
