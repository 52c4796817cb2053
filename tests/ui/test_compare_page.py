"""The Compare page through Streamlit's AppTest, on what it shows."""

import re

from camboard.similarity import agreement
from tests.helpers.apptest import button, cells, control, pick, pictures, visit, words
from tests.helpers.nets import MOBILENET, RESNET


def test_compare_opens_drawn_and_restyles_without_a_model(passes):
    app = visit("compare")
    before = pictures(app)
    assert len(set(before)) == 12 + 1  # and the photo
    assert all(
        text in words(app)
        for text in ("resnet18", "efficientnet_b0", "espresso 94%", "7×7 · peak 1.22", "Egyptian cat · 3.9%")
    )
    passes.clear()
    for change in (
        lambda: control(app, "colour_map").select("jet"),
        lambda: control(app, "opacity").set_value(0.3),
        lambda: control(app, "shared_scale").set_value(True),
        lambda: control(app, "signed").set_value(True),
        lambda: control(app, "methods").set_value(["layercam"]),
    ):
        change().run()
        assert len(pictures(app)) == 3 * 5
        assert pictures(app) != before
        before = pictures(app)
    assert passes == []


def test_one_failing_model_leaves_the_others_standing():
    app = visit("compare", model=["timm:resnet81", RESNET])
    assert len(pictures(app)) == 1 + 4
    assert "timm:resnet81 failed" in words(app, "cb-warning")


def test_the_tabs_and_an_opened_cell_show_their_figures(launch):
    launch("healthy", "random_scale")
    app = visit("compare", **{"class": "0"})
    assert "rank correlation 1.00 · overlap 1.00" in words(pick(app, "compare.tab", "Difference"))
    assert '"type":"heatmap"' in pick(app, "compare.tab", "Agreement").get("plotly_chart")[0].proto.spec
    app.button("open-0-2").click().run()
    assert any("row 7, column 7" in chart.proto.spec for chart in app.get("plotly_chart"))


def test_compare_warns_of_an_untrained_model_and_leads_to_its_diagnosis():
    app = visit("compare", model=[RESNET, "example:seeded_head"], layer="last")
    assert re.findall(r"The last layer of (\S+) \(head.6\) is untrained", words(app, "cb-warning")) == [
        "example:seeded_head"
    ]
    [diagnose] = (one for one in app.button if one.label.startswith("Diagnose"))
    diagnose.click().run()
    assert app.session_state["session"].picked("stability.model") == "example:seeded_head"


def test_an_unexpected_error_is_one_line(launch, monkeypatch):
    launch("healthy")
    monkeypatch.setattr("camboard.report.sections.tiles.cell_grids", lambda *_: {}["lost"])
    assert words(visit("compare"), "cb-error").strip() == "KeyError: 'lost'"


def test_agreement_follows_the_measure_and_covers_each_class():
    app = visit("compare", model=[RESNET, MOBILENET], layer="last", **{"class": ["espresso", "Egyptian cat"]})
    shown = words(pick(pick(app, "compare.tab", "Agreement"), "compare.measure", "overlap"))
    assert re.findall(r"maps agree, for “(.+?)”", shown) == ["espresso", "Egyptian cat"]
    assert "Rank correlation:" not in shown
    assert f"{agreement(cells(app)[::2]).overlap[0, 1]:.2f}" in shown


def test_an_early_layer_is_compared_only_with_one_as_early():
    app = visit("compare", model=[RESNET, MOBILENET], layer=f"{RESNET}::layer2")
    assert "in layer2 and blocks.2 (rank correlation" in words(app)
    app = visit("compare", model=[RESNET, MOBILENET], layer=[f"{RESNET}::layer2", f"{MOBILENET}::blocks.6"])
    assert "lie at different depths" in words(app)
    assert "places" not in words(app)
    assert next(one for one in control(app, "layers").options if "layer2" in one) == "layer2 · resnet18"


def test_stop_leaves_the_finished_maps_on_show(launch):
    launch("healthy")
    app = visit("compare")
    session, drawn = app.session_state["session"], pictures(app)
    session.stopped["result"] = session.answers.pop("result")[0]
    assert pictures(app.run()) == drawn
    assert "Stopped" in words(app)
    assert "Stopped" not in words(button(app, "Resume").click().run())


def test_a_studys_class_number_does_not_become_another_models_class():
    app = visit("compare", model=RESNET, layer="last", **{"own-class": "285"})
    control(app, "models").set_value([MOBILENET]).run()
    view = app.session_state["session"].view
    assert (view.classes, view.own_classes) == (("label:Egyptian cat",), ())
    offered = control(app, "classes").options
    assert offered.index("espresso") < offered.index("espresso maker")
