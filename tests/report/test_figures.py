"""The figure for a paper: its size, its fonts, and that its words neither overlap nor break."""

import base64
import io
import itertools
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pypdf
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

import camboard
from camboard import InputError
from camboard.report.render import sheet
from tests.helpers.nets import tiny
from tests.helpers.paths import recipe

NAMES = ["ResNet-18", "mobilenetv3_large_100", "Ours (fine-tuned, $x^2$)"]


@pytest.fixture(scope="module")
def photos(photo):
    return [photo.rotate(70 * at).resize((200, 120 + 40 * at)) for at in range(5)]


def fonts_of(path):
    [page] = pypdf.PdfReader(path).pages
    fonts = [font.get_object() for font in page["/Resources"]["/Font"].values()]
    return [font["/DescendantFonts"][0].get_object()["/FontDescriptor"] for font in fonts], page


def test_one_command_gives_a_column_wide_figure_with_truetype_fonts(cli, photos, tmp_path):
    for at, photo in enumerate(photos):
        photo.save(tmp_path / f"{at}.png")
    models = [word for name in NAMES for word in ("-m", recipe("healthy"), "--name", name)]
    assert cli("compare", *sorted(tmp_path.iterdir()), *models, "--layer", "last", "--out", tmp_path / "out")[0] == 0
    fonts, page = fonts_of(tmp_path / "out/figure.pdf")
    assert fonts
    assert all("/FontFile2" in font for font in fonts)
    assert (float(page.mediabox.width) / 72, len(page.images)) == (pytest.approx(3.3), 5 * 4 + 1)
    assert ">ResNet-18<" in (tmp_path / "out/figure.svg").read_text()


def test_the_returned_figure_saves_truetype_and_leaves_matplotlib_alone(photos, tmp_path):
    with matplotlib.rc_context({"savefig.bbox": "tight", "text.usetex": True}):
        before = dict(matplotlib.rcParams)
        camboard.figure(camboard.compare(photos, tiny(), "last"), width="127mm").savefig(tmp_path / "own.pdf")
        assert dict(matplotlib.rcParams) == before
    fonts, page = fonts_of(tmp_path / "own.pdf")
    assert "/FontFile2" in fonts[0]
    assert float(page.mediabox.width) == pytest.approx(360)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"width": "column", "columns": "model"},
        {"width": 1.5, "captions": "class,probability,layer,method,peak", "shared_scale": True, "signed": True},
        {"width": "column", "columns": "image"},
    ],
)
def test_words_stay_whole_apart_and_on_the_page(photos, options):
    names = [*NAMES, "Supercalifragilisticexpialidocious"]
    labels = ["tabby cat", "Staffordshire bullterrier", "c", "d", "e"]
    models = [camboard.model(tiny(), name=name, labels=labels) for name in names]
    figure = camboard.figure(camboard.compare(photos[:2], models, "last", ["gradcam", "layercam"], 1), **options)
    renderer = FigureCanvasAgg(figure).get_renderer()
    texts = [text for text in figure.texts if text.get_text()]
    boxes = [artist.get_window_extent(renderer).padded(-0.5) for artist in (*texts, *figure.axes)]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(figure.bbox.contains(box.x0, box.y0) and figure.bbox.contains(box.x1, box.y1) for box in boxes)
    assert min(text.get_fontsize() for text in texts) >= 5
    words = set(re.findall("[A-Za-z0-9]+", " ".join(text.get_text() for text in texts)))
    assert set(re.findall("[A-Za-z0-9]+", " ".join(names))) <= words


def test_captions_and_widths_are_the_users(photos):
    result = camboard.compare(photos[:2], tiny(), "last", classes=1)
    own = camboard.figure(result, captions=lambda cell: f"of {cell.image}")
    assert {"of image 1", "of image 2"} <= {text.get_text() for text in own.texts}
    assert not any("class 1" in text.get_text() for text in camboard.figure(result, captions="none").texts)
    for bad in ({"width": "wide"}, {"width": 0}, {"captions": "colour"}, {"rows": "pixel"}, {"path": "figure.doc"}):
        with pytest.raises(InputError):
            camboard.figure(result, **bad)


def test_each_file_has_each_picture_where_matplotlib_would_put_it(tmp_path):
    colours = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
    result = camboard.compare([Image.new("RGB", (60, 40), colour) for colour in colours], tiny(), "last")
    figure = camboard.figure(result)
    camboard.save(result, tmp_path)
    width, height = figure.get_size_inches() * 72
    places = [axes.get_position().bounds * np.array([width, height] * 2) for axes in figure.axes]
    shades = [axes.images[0].get_array().mean((0, 1)) for axes in figure.axes]

    [page], drawn = pypdf.PdfReader(tmp_path / "figure.pdf").pages, []

    def note(operator, operands, matrix, _):
        if operator == b"Do":
            drawn.append((np.array(matrix)[[4, 5, 0, 3]], page.images[operands[0]].image))

    page.extract_text(visitor_operand_before=note)
    in_svg = ElementTree.parse(tmp_path / "figure.svg").findall("{*}image")
    png = Image.open(tmp_path / "figure.png")
    scale = png.width / width
    assert len(places) == 7
    for (x, y, w, h), shade, (box, image), element in zip(places, shades, drawn, in_svg, strict=True):
        top = height - y - h
        assert box == pytest.approx([x, y, w, h], abs=0.01)
        assert [float(element.get(key)) for key in ("x", "y", "width", "height")] == pytest.approx(
            [x, top, w, h], abs=0.01
        )
        embedded = Image.open(
            io.BytesIO(base64.b64decode(element.get("{http://www.w3.org/1999/xlink}href").split(",")[1]))
        )
        for picture in (image, embedded, png.crop([round(edge * scale) for edge in (x, top, x + w, top + h)])):
            assert np.asarray(picture).mean((0, 1)) == pytest.approx(shade, abs=12)


def test_a_large_grid_shares_a_fixed_number_of_pixels(photos, monkeypatch):
    monkeypatch.setattr(sheet, "_MOST_PICTURE_PIXELS", 100_000)
    figure = camboard.figure(camboard.compare(photos, tiny()))
    assert sum(np.prod(axes.images[0].get_array().shape[:2]) for axes in figure.axes) == pytest.approx(
        100_000, rel=0.05
    )
