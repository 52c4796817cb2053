"""The Stability page through Streamlit's AppTest."""

import re

import torch

from camboard.models.recipe import Recipe
from camboard.ui import server
from tests.helpers.apptest import button, control, pick, turn_to, visit, words
from tests.helpers.nets import tiny
from tests.helpers.paths import FIXTURES, recipe


def test_the_stability_page_diagnoses_a_model_and_keeps_the_verdict(launch):
    launch("new_head")
    app = visit("stability")
    assert button(app, "MobileNetV3 tutorial")
    assert {"inner", "deep"} <= set(control(app, "stability.layer").options)
    pick(app, "stability.runs", "4")
    button(app, "Diagnose").click().run()
    shown = words(app)
    assert (
        shown.index("The last layer (Linear: head) is untrained.")
        < shown.index("What to do")
        < shown.index("Most alike")
        < shown.index("With the cause kept the same, it gives the same map")
        < shown.index("✕ Cause")
    )
    assert "load_state_dict" in app.code[-1].value
    assert len(app.get("plotly_chart")) == 3
    assert words(turn_to(turn_to(app, "compare"), "stability")) == shown


def test_a_verdict_is_marked_as_old_by_each_thing_that_it_depends_on(monkeypatch, tmp_path):
    (file := tmp_path / "mine.py").write_text("from tests.helpers.nets import tiny\ndef build():\n    return tiny()\n")
    monkeypatch.setattr(server, "launch", server.Launch((Recipe.of(f"{file}:build"), Recipe.of(recipe("healthy")))))
    app = pick(visit("stability"), "stability.runs", "4")
    assert "The map is stable" in words(button(app, "Diagnose").click().run(), "cb-lead")
    session = app.session_state["session"]
    view = session.view
    changes = {
        "the method": {"methods": ("layercam",)},
        "the class": {"classes": ("index:1",)},
        "the image": {"images": ("sample:rocket",)},
        "the model": {"models": view.models[1:]},
    }
    for name, change in changes.items():
        session.view = view.model_copy(update=change)
        assert f"you have changed {name} since" in words(app.run())
        assert words(app, "cb-lead") == ""
    session.view = view
    assert "is old" not in words(app.run())
    file.write_text("from tests.helpers.nets import tiny\ndef build():\n    return tiny()[0].train(), tiny()[1]\n")
    assert "you have changed the model's file since" in words(app.run())


def test_a_scripts_diagnosis_is_opened_kept_and_added_to_the_report(launch):
    launch("healthy")
    app = visit("stability")
    control(app, "diagnosis-file").set_value(("notes.json", b"{}", "application/json")).run()
    assert "notes.json is not a camboard diagnosis" in words(app)
    data = (FIXTURES / "diagnosis-format-1.json").read_bytes()
    control(app, "diagnosis-file").set_value(("diagnosis.json", data, "application/json")).run()
    assert "mobilenet_tutorial.py:24" in words(app, "cb-lead")
    button(app, "Add").click().run()
    assert "mobilenet_tutorial.py:24" in turn_to(app, "report").get("iframe")[0].proto.srcdoc


def test_a_checkpoint_that_gains_its_head_makes_untrained_an_old_verdict(monkeypatch, tmp_path):
    state = tiny()[0].state_dict()
    torch.save({key: value for key, value in state.items() if "head" not in key}, tmp_path / "best.pt")
    (file := tmp_path / "mine.py").write_text(
        "import torch\nfrom tests.helpers.nets import Tiny, to_tensor\ndef build():\n    net = Tiny()\n"
        f"    net.load_state_dict(torch.load({str(tmp_path / 'best.pt')!r}), strict=False)\n"
        "    return net.eval(), to_tensor\n"
    )
    monkeypatch.setattr(server, "launch", server.Launch((Recipe.of(f"{file}:build"),)))
    app = pick(visit("stability"), "stability.runs", "4")
    assert "is untrained" in words(button(app, "Diagnose").click().run(), "cb-lead")
    button(app, "Add").click().run()
    button(turn_to(app, "compare"), "Add").click().run()
    turn_to(app, "stability")
    torch.save(state, tmp_path / "best.pt")
    assert "you have changed the model's file since" in words(app.run())
    report = turn_to(app, "report").get("iframe")[0].proto.srcdoc
    assert all(
        re.search(f"Old verdict, from before the model[^:]*: {start}", report)
        for start in ("mine.py:build was", "[^<]*cat")
    )
