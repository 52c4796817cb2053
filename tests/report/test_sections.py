"""What the sections on agreement and channels say of real models, against values worked out here."""

import itertools

import numpy as np
import pytest
from scipy import stats

import camboard
from camboard.report.sections import agreement, channels
from camboard.report.sections.comparison import findings
from camboard.report.style import Style
from camboard.similarity import on_photo
from camboard.ui.view import STARTERS
from tests.helpers.nets import RESNET, tiny
from tests.helpers.paths import recipe


def test_the_models_that_agree_most_and_least_are_named_with_their_method(photo):
    result = camboard.compare(photo, list(STARTERS), layers="last", methods=["layercam", "gradcam"])
    maps = {
        result.short_names[cell.model]: on_photo(cell).ravel() for cell in result.cells if cell.method == "layercam"
    }
    pairs = sorted((stats.spearmanr(maps[a], maps[b])[0], f"{a} and {b}") for a, b in itertools.combinations(maps, 2))
    overall, extremes = agreement.where_they_look(result)
    assert overall.startswith("By LayerCAM for “espresso”")
    assert extremes == f"{pairs[-1][1]} agree most ({pairs[-1][0]:.2f}), and {pairs[0][1]} least ({pairs[0][0]:.2f})."
    layercam, gradcam = agreement.model_tables(result)
    assert min(value for row in layercam.rows for value in row[2:]) == pytest.approx(pairs[0][0])
    assert "Grad-CAM" in gradcam.title


@pytest.mark.parametrize("models", [1, 2])
def test_difference_opens_on_maps_that_differ_in_one_thing(photo, models):
    result = camboard.compare(photo, [recipe("healthy")] * models, methods=["gradcam", "layercam"], classes=[0, 1])
    for first in result.cells:
        second = agreement.nearest_other(result.cells, first)
        assert sum(getattr(first, name) != getattr(second, name) for name in ("model", "layer", "method", "label")) == 1


def test_guided_gradcam_is_split_under_the_name_of_the_gradcam_inside_it(photo):
    result = camboard.compare(photo, RESNET, "last", methods=["guided-gradcam", "gradcam"])
    guided, plain = result.cells
    split = channels.split_cell(result, guided)
    assert split.method == "gradcam"
    assert split.window == plain.window
    assert np.allclose(split.map, plain.map, atol=1e-5)
    assert "the Grad-CAM map inside it" in channels.sentence(guided)


def test_the_channels_of_a_blank_map_are_not_ranked(photo):
    cells = camboard.compare(photo, RESNET, "last", classes=list(range(0, 800, 100))).cells
    blank = next(cell for cell in cells if cell.note)
    assert channels.gallery(blank, Style()) == []
    assert channels.sentence(blank).startswith("This map is blank")


def test_agreement_is_stated_with_the_class_that_was_explained(photo):
    """Models that predict different things still agree on where one class is."""
    models = [tiny(), tiny()]
    for at, (model, _) in enumerate(models):
        model.head.bias.data[at] = 50
        model.head.weight.data.abs_()
    models = [camboard.model(one, task="classification") for one in models]
    shared, own = (camboard.compare(photo, models, classes=wanted) for wanted in (None, "own-top"))
    assert findings(shared)[1].startswith("By Grad-CAM for “class 0”, the models look at much the same places")
    assert findings(own)[1].startswith("By Grad-CAM for different classes,")


def test_equal_agreement_names_no_image_as_best_and_worst():
    result = camboard.compare(["sample:cat", "sample:coffee"], {"one": tiny(), "its twin": tiny()})
    said = " ".join(agreement.where_they_look(result))
    assert "agree equally on every image that was compared (mean rank correlation 1.00" in said
    assert "least" not in said
