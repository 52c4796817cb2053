"""The figure for a paper: its size, its fonts, and that its words neither overlap nor break."""

import itertools
import re

import matplotlib
import pypdf
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import camboard
from camboard import InputError
from nets import recipe, tiny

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
    assert ("/FontFile2" in fonts[0], float(page.mediabox.width)) == (True, pytest.approx(360))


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
