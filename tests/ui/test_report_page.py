"""The Report page through Streamlit's AppTest."""

import camboard
from camboard.models.recipe import Recipe
from camboard.report.formats.data_files import zip_bytes
from camboard.ui import server
from camboard.workspace.parts import set_text
from camboard.workspace.state import SavedSettings
from tests.helpers.apptest import button, cells, control, turn_to, visit, words
from tests.helpers.nets import RESNET
from tests.helpers.paths import STUDY_FORMAT_1


def test_a_second_tab_does_not_overwrite_notes_that_it_has_not_seen(launch):
    launch("healthy")
    app = visit("report")
    workspace = app.session_state["session"].workspace
    set_text(workspace, "notes", "a long paragraph from the other tab")
    control(app, "report-notes").set_value("mine").run()
    assert workspace.state.texts["notes"] == "a long paragraph from the other tab\n\nmine"
    assert "Both texts are kept" in words(app)


def test_a_study_reopens_as_it_was_left():
    app = visit("report", model=RESNET)
    files = {path.name: path.read_bytes() for path in STUDY_FORMAT_1.iterdir()}
    control(app, "study-files").set_value([("study.zip", zip_bytes(files), "application/zip")]).run()
    assert "4 of 4 checks came out the same. Not checked: part 1, “Where they look”" in words(app)
    assert "猫 or coffee?" in app.get("iframe")[0].proto.srcdoc
    turn_to(app, "compare")
    assert (control(app, "colour_map").value, control(app, "columns").value) == ("viridis", "class")
    assert [cell.class_index for cell in cells(app)] == [967, 285] * 2


def test_an_example_and_an_opened_study_leave_a_models_settings(tmp_path):
    camboard.save(
        camboard.compare("sample:cat", camboard.model(RESNET, labels=map(str, range(1000))), "last"), tmp_path
    )
    app, mine = visit("compare", model=RESNET), SavedSettings(preprocess="size=160")
    models = app.session_state["session"].models
    models.set_settings(RESNET, mine)
    button(app, "Six methods").click().run()
    assert cells(app)[0].input.tensor.shape == (3, 160, 160)
    control(turn_to(app, "report"), "study-files").set_value([("bad.zip", b"no", "application/zip")]).run()
    assert "bad.zip is damaged" in words(app, "cb-error")
    for name in ("study.json", "study-image.png"):
        control(app, "study-files").set_value([(name, (tmp_path / name).read_bytes(), "text/plain")]).run()
    assert "1 of 1 check came out the same" in words(app)
    assert (cells(turn_to(app, "compare"))[0].label, models.settings(RESNET)) == ("285", mine)


def test_a_namesake_stands_for_a_studys_model_only_when_the_visitor_says_so(monkeypatch, tmp_path):
    def written(folder, sign):
        (tmp_path / folder).mkdir()
        (file := tmp_path / folder / "net.py").write_text(
            "from tests.helpers.nets import tiny\ndef build():\n    net, preprocess = tiny()\n"
            f"    net.head.weight.data *= {sign}\n    return net, preprocess\n"
        )
        return f"{file}:build"

    first, second, unrelated = written("a", -1), written("b", 1), written("mine", 2)
    result = camboard.compare("sample:cat", [first, second])
    assert result.runs["b/net.py:build"].prediction.top_class != result.cells[0].class_index
    camboard.save(result, tmp_path / "out")
    files = [(name, (tmp_path / "out" / name).read_bytes(), "text/plain") for name in ("study.json", "study-image.png")]
    monkeypatch.setattr(server, "launch", server.Launch((Recipe.of(unrelated), Recipe.of(second))))
    app = visit("report")
    control(app, "study-files").set_value(files).run()
    assert "2 of 2 checks came out the same" in words(app)
    assert "The sidebar lacks a/net.py:build" in words(app)
    session = app.session_state["session"]
    mine, theirs = session.models.launched
    assert (session.view.models, session.view.own_classes) == ((theirs,), ((result.cells[0].class_index,),))
    next(box for box in app.selectbox if "stand for" in box.label).set_value(mine).run()
    assert session.view.models == (mine, theirs)
    assert "2 of 4 checks came out the same" in words(app)
    assert "a/net.py:build: the weights differ" in words(app)


def test_a_replay_numbers_the_parts_as_the_page_does(launch):
    launch("healthy")
    app = visit("compare")
    button(app, "Add").click().run()
    files = {path.name: path.read_bytes() for path in STUDY_FORMAT_1.iterdir()}
    control(turn_to(app, "report"), "study-files").set_value([("s.zip", zip_bytes(files), "application/zip")]).run()
    assert "Not checked: part 2, “Where they look”" in words(app)
