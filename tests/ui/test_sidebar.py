"""The sidebar through Streamlit's AppTest: uploads, windows, targets and the cache."""

import numpy as np
import pytest
from PIL import Image

import camboard
from tests.helpers.apptest import button, cells, control, pictures, turn_to, visit, words
from tests.helpers.image_files import encoded
from tests.helpers.nets import RESNET
from tests.helpers.texts import NASTY


def test_an_upload_is_private_and_a_bad_one_loses_nothing(launch, photo):
    launch("healthy")
    app, other = visit("compare"), visit("compare")
    control(app, "upload").set_value(
        (NASTY[0] + ".png", encoded(photo.convert("CMYK").convert("RGBA").rotate(30), "PNG"), "image/png")
    ).run()
    drawn = pictures(app)
    assert "laid on white" in words(app)
    control(app, "upload").set_value(("cut.png", encoded(photo, "PNG")[:900], "image/png")).run()
    assert "cut.png is damaged" in words(app, "cb-error")
    assert pictures(app) == drawn != pictures(other.run())
    assert len(control(other, "images").options) == len(control(app, "images").options) - 1
    assert not any("<script>" in element.proto.body for element in app.get("html"))


def test_the_cache_shows_its_size_and_is_cleared():
    app = visit("stability", model=RESNET)
    camboard.compare("sample:cat", [RESNET])
    app.session_state["cache-open"] = True
    assert "3 MB on disk" in words(app.run())
    app.session_state["cache-open"] = True
    assert "0 MB on disk" in words(button(app, "Clear the cache").click().run())


def test_a_new_window_leaves_the_image_chosen_in_the_visitors_other_tabs(launch, photo):
    deep = Image.fromarray(np.asarray(photo.convert("L"), np.uint16) * 16)
    app = visit("compare", model=RESNET)
    control(app, "upload").set_value(("scan.png", encoded(deep, "PNG"), "image/png")).run()
    keys = list(app.session_state["session"].workspace.state.images)
    next(field for field in app.text_input if field.label == "Window").set_value("0, 2000").run()
    assert cells(app)[0].input.photo.window == (0, 2000)
    assert list(app.session_state["session"].workspace.state.images) == keys


def test_an_embedding_is_given_its_reference_in_the_sidebar(launch):
    launch("headless")
    app = visit("compare")
    assert "“Like the image” in the sidebar" in words(app, "cb-error")
    next(box for box in app.multiselect if box.label == "Like the image").set_value(["sample:cat"]).run()
    assert {cell.label for cell in cells(app)} == {"like cat.png"}
    assert "like cat.png" in words(turn_to(app, "channels"))
    assert "similarity" in words(turn_to(app, "models"))


def test_a_detection_is_picked_in_the_sidebar(launch):
    launch("detector")
    app = visit("compare")
    picker = next(box for box in app.selectbox if box.label == "Found in the image")
    assert len(picker.options) == 3
    picker.set_value(picker.options[1]).run()
    assert cells(app)[0].marks.frame.left == pytest.approx(20 / 32)


def test_an_upload_joins_the_chosen_images_and_a_reference_leaves_them(launch, photo):
    launch("healthy")
    app = visit("compare", sample=["cat", "rocket"])
    control(app, "upload").set_value(("mine.png", encoded(photo.rotate(9), "PNG"), "image/png")).run()
    control(app, "reference-upload").set_value(("like.png", encoded(photo.rotate(99), "PNG"), "image/png")).run()
    assert list(dict.fromkeys(cell.image for cell in cells(app))) == ["cat.png", "rocket.png", "mine.png"]
    assert cells(app)[0].label == "like like.png"


def test_choices_that_suit_no_model_wait_for_one_that_does(launch):
    launch("healthy")
    app = visit(
        "compare", model=RESNET, layer="last", text="a cat", region="0,0,0.5,0.5", **{"class": "label:espresso"}
    )
    assert [cell.label for cell in cells(app)] == ["espresso"]
    assert "The text “a cat” is not used for now" in words(app, "cb-warning")
    assert "The region is not used for now" in words(app, "cb-warning")
    [own] = app.session_state["session"].models.launched
    for models in ([], [own]):
        control(app, "models").set_value(models).run()
    assert "The class “espresso” is not used for now" in words(app, "cb-warning")
    assert words(app, "cb-error") == ""
    control(app, "models").set_value([RESNET]).run()
    assert "class “espresso” is not used" not in words(app)
    assert app.query_params["class"] in ("label:espresso", ["label:espresso"])


def test_a_picked_box_ends_with_its_class(launch):
    launch("detector")
    app = visit("compare")
    control(app, "found").select_index(1).run()
    session = app.session_state["session"]
    assert session.view.region
    control(app, "classes").set_value(["own-top"]).run()
    assert session.view.region is None
    control(app, "region").set_value("0, 0, 0.5, 0.5").run()
    control(app, "classes").set_value([]).run()
    assert session.view.region
