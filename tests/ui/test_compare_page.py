"""The Compare page through Streamlit's AppTest, on what it shows."""

import io
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import camboard
from camboard.batch.dataset import disagreements, read_dataset
from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe
from camboard.report.formats.exports import zip_bytes
from camboard.ui import server
from camboard.ui.view import STARTERS
from camboard.workspace.folders import add_folder
from camboard.workspace.parts import set_text
from tests.helpers.apptest import button, cells, control, pick, pictures, turn_to, visit, words
from tests.helpers.batches import fill
from tests.helpers.image_files import encoded
from tests.helpers.nets import RESNET, tiny
from tests.helpers.paths import FIXTURES, STUDY_FORMAT_1, recipe
from tests.helpers.texts import NASTY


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


def test_choices_follow_across_pages_and_into_the_address():
    app = visit("compare", model=RESNET)
    control(app, "images").set_value(["sample:rocket"]).run()
    control(app, "classes").set_value(["label:missile"]).run()
    control(app, "colour_map").select("viridis").run()
    assert "against “missile”" in words(turn_to(app, "channels"))
    turn_to(turn_to(app, "report"), "compare")
    assert pictures(visit("compare", **app.query_params)) == pictures(app)
    assert set(app.query_params) == {"model", "sample", "class", "colour_map"}


@pytest.mark.parametrize(
    "query", [{"model": "RECIPE"}, {"model": "timm:resnet18@RECIPE"}, {"sample": "../x"}, {"opacity": "7"}]
)
def test_a_link_cannot_name_a_path(launch, tmp_path, query):
    launch("healthy")
    (tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    app = visit("compare", **{key: value.replace("RECIPE", f"{tmp_path}/evil.py:load") for key, value in query.items()})
    assert "were not used" in words(app, "cb-error")
    assert {cell.model for cell in cells(app)} == {"recipes.py:healthy"}
    assert ("evil" in str(app.query_params), (tmp_path / "ran").exists()) == (False, False)


def test_one_failing_model_leaves_the_others_standing():
    app = visit("compare", model=["timm:resnet81", RESNET])
    assert len(pictures(app)) == 1 + 4
    assert "timm:resnet81 failed" in words(app, "cb-warning")


def test_agreement_difference_and_an_opened_cell(launch):
    launch("healthy", "random_scale")
    app = visit("compare", **{"class": "0"})
    assert "rank correlation 1.00 · overlap 1.00" in words(pick(app, "compare.tab", "Difference"))
    assert '"type":"heatmap"' in pick(app, "compare.tab", "Agreement").get("plotly_chart")[0].proto.spec
    app.button("open-0-2").click().run()
    assert any("row 7, column 7" in chart.proto.spec for chart in app.get("plotly_chart"))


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


def test_channels(passes):
    app = visit("channels", model=RESNET)
    assert "of 512 channels carry 90%" in words(app)
    assert (len(pictures(app)), len(app.get("plotly_chart"))) == (7, 5)
    passes.clear()
    assert "0 off" in words(pick(app, "channels.tab", "Switch channels off"))
    assert len(app.dataframe[0].value) == 512
    assert re.search(
        r"512 off, same scale\s+no positive evidence left", words(app.main.slider[-1].set_value(512).run())
    )
    assert passes == []


def test_stability(launch):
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


def test_compare_warns_of_flat_predictions_and_leads_to_their_diagnosis():
    app = visit("compare", model=[RESNET, "example:seeded_head"], layer="last")
    assert re.findall(r"(\S+) hardly prefers", words(app, "cb-warning")) == ["example:seeded_head"]
    [diagnose] = (one for one in app.button if one.label.startswith("Diagnose"))
    diagnose.click().run()
    assert app.session_state["session"].picked("stability.model") == "example:seeded_head"


def test_a_second_tab_does_not_overwrite_notes_that_it_has_not_seen(launch):
    launch("healthy")
    app = visit("report")
    workspace = app.session_state["session"].workspace
    set_text(workspace, "notes", "a long paragraph from the other tab")
    control(app, "report-notes").set_value("mine").run()
    assert workspace.state.texts["notes"] == "a long paragraph from the other tab\n\nmine"
    assert "Both texts are kept" in words(app)


def test_evidence_goes_into_the_report(launch):
    launch("healthy")
    app = visit("evidence")
    best = camboard.assess("sample:cat-and-coffee", [recipe("healthy")]).ranked[0]
    assert best.sentence in words(app)
    app.text_area[0].set_value(NASTY[2])
    button(app, "Add").click().run()
    button(turn_to(app, "compare"), "Add").click().run()
    first, _ = (part.id for part in app.session_state["session"].workspace.state.parts)
    turn_to(app, "report").button(f"arrow_downward-{first}").click().run()
    preview = app.get("iframe")[0].proto.srcdoc
    assert (
        preview.index("<h2>1. Where the model looks")
        < preview.index("<h2>2. Which maps can be trusted")
        < preview.index(NASTY[2])
    )
    assert "can be trusted" not in app.button(f"remove-{first}").click().run().get("iframe")[0].proto.srcdoc


def test_a_study_reopens_as_it_was_left():
    app = visit("report", model=RESNET)
    files = {path.name: path.read_bytes() for path in STUDY_FORMAT_1.iterdir()}
    control(app, "study-files").set_value([("study.zip", zip_bytes(files), "application/zip")]).run()
    assert "4 of 4 checks came out the same. Not checked: part 1, “Where they look”" in words(app)
    assert "猫 or coffee?" in app.get("iframe")[0].proto.srcdoc
    turn_to(app, "compare")
    assert (control(app, "colour_map").value, control(app, "columns").value) == ("viridis", "class")
    assert [cell.class_index for cell in cells(app)] == [967, 285] * 2


def test_models_page_takes_a_checkpoint_and_refuses_code():
    import timm

    app, other = visit("models", model=RESNET), visit("models", model=RESNET)
    assert len(app.dataframe[0].value) == 97
    torch.save(timm.create_model("resnet10t", num_classes=2).state_dict(), weights := io.BytesIO())

    def add(name, architecture):
        app.file_uploader("new-file").set_value((name, weights.getvalue(), "application/octet-stream"))
        app.file_uploader("new-labels").set_value(("names.txt", "猫\n**dog**".encode(), "text/plain"))
        app.text_input("new-architecture").set_value(architecture)
        return words(button(app, "Add model").click().run(), "cb-error")

    assert "can run code" in add("model.pt2", "")
    assert "can run code" in add("recipe.py", "")
    assert "need their architecture" in add("best.pt", "timm:resnet18@/etc/passwd")
    assert "does not fit" in add("best.pt", "timm:resnet18")
    assert add("../../best.pt", "resnet10t") == ""
    assert all(text in words(app) for text in ("猫", "**dog**", "assumed"))
    assert "--preprocess" not in words(app)
    assert "In use: 2 labels from names.txt" in words(app)
    assert "猫" not in words(button(app, "Clear the labels").click().run())
    assert list(app.session_state["session"].names.values()) == [RESNET, "timm:resnet10t@best.pt"]
    assert "timm:resnet10t@best.pt" not in control(other.run(), "models").options


def test_dataset_page(launch, photo, tmp_path, monkeypatch):
    models = [recipe("healthy"), RESNET]
    camboard.run_batch(fill(tmp_path / "images", photo, 8), models, tmp_path / "out")
    launch("healthy", batches=(tmp_path / "out",))
    app = visit("dataset")
    assert "Over 8 images from images" in words(app)
    assert (
        "Grad-CAM at deep of recipes.py:healthy and layer4 of resnet18" in words(app),
        app.sidebar.multiselect.len,
    ) == (True, 0)
    worst = disagreements(read_dataset(tmp_path / "out").view()).index
    photo.save(tmp_path / "images" / worst[1])
    assert words(app.run()).count("This photo has changed since") == 1
    assert "Over 4 images" in words(pick(app, "dataset.classes", "espresso"))
    monkeypatch.setattr("camboard.ui.datasets.go_to", lambda title: None)
    pick(app, "dataset.classes").button("open-image-0-0").click().run()
    assert cells(turn_to(app, "compare"))[0].input.photo.name == worst[0].rsplit("/", 1)[1]
    assert list(app.session_state["session"].names.values()) == ["recipes.py:healthy", RESNET]


def test_the_dataset_pages_example_finds_its_planted_shortcut():
    shown = words(visit("dataset"))
    assert "model B relies on a mark at the bottom right for “cat”" in shown
    assert ("Prefer model A" in shown, "No shortcut was found in model A" in shown) == (True, True)


def test_the_dataset_page_runs_on_an_uploaded_zip(launch, photo, tmp_path):
    launch("healthy")
    folder = fill(tmp_path / "pets", photo, 4)
    files = {f"pets/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*.png")}
    app = visit("compare")
    workspace = app.session_state["session"].workspace
    for bad, cause in ((b"PK", "not a zip"), (zip_bytes({"a.txt": b"x"}), "no images")):
        with pytest.raises(camboard.InputError, match=cause):
            add_folder(workspace, {"bad.zip": bad}, {})
    add_folder(workspace, {"pets.zip": zip_bytes(files | {"__MACOSX/pets/._a.png": b"x"})}, {})
    assert (len(workspace.state.folders), "click Run" in words(turn_to(app, "dataset"))) == (1, True)
    shown = words(button(app, "Run").click().run())
    assert ("4 images from pets.zip" in shown, "Egyptian_cat" in shown, "pets/" in shown) == (True, True, False)
    assert "click Run" in words(control(app, "methods").set_value(["layercam"]).run())
    assert words(control(app, "methods").set_value(["gradcam"]).run()) == shown
    assert "No shortcut could be looked for" in words(button(app, "Look for shortcuts").click().run())


def test_a_run_over_a_folder_is_marked_as_old_and_kept_when_its_model_is_retrained(monkeypatch, photo, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "import torch\nfrom tests.helpers.nets import tiny\ndef build():\n    model, preprocess = tiny()\n"
        f"    model.load_state_dict(torch.load({str(tmp_path / 'w.pt')!r}))\n    return model.train(), preprocess\n"
    )
    torch.save(state := tiny()[0].state_dict(), tmp_path / "w.pt")
    folders = (fill(tmp_path / "pets", photo, 4),)
    monkeypatch.setattr(server, "launch", server.Launch((Recipe.of(f"{file}:build"),), folders=folders))
    app = visit("compare")
    assert "returns its model in training mode" in words(app)
    before = words(button(turn_to(app, "dataset"), "Run").click().run(), "cb-table")
    assert "are old" not in words(app)
    torch.save(state | {"head.bias": torch.arange(5.0) * 3}, tmp_path / "w.pt")
    assert "These results are old: the weights of mine.py:build" in words(app.run())
    assert words(button(app, "Run again").click().run(), "cb-table") != before
    assert "are old" not in words(app)
    batches = app.session_state["session"].workspace.item("batches", "").glob("*/*/findings.json")
    earlier = min(batches, key=lambda file: file.stat().st_mtime).parent.name
    assert words(pick(app, "dataset.run", earlier), "cb-table") == before


def test_an_unexpected_error_is_one_line(launch, monkeypatch):
    launch("healthy")
    monkeypatch.setattr("camboard.report.sections.tiles.cell_grids", lambda *_: {}["lost"])
    assert words(visit("compare"), "cb-error").strip() == "KeyError: 'lost'"


def test_visitors_who_share_the_pool_and_cache_get_the_maps_they_get_alone(photo):
    from camboard.data.images import load_photo
    from camboard.explain.comparison import run_study
    from camboard.explain.study import Question, Study
    from camboard.util.cache import default_cache

    specs = [*STARTERS, recipe("seeded_head")]
    studies = [
        Study(
            (load_photo(photo.rotate(20 * at)),),
            (Recipe.of(specs[at % 4]), Recipe.of(specs[at // 4])),
            Question(classes=(at % 5,)),
        )
        for at in range(8)
    ]
    pool = ModelPool(3)
    with ThreadPoolExecutor(8) as visitors:
        together = list(visitors.map(lambda study: run_study(study, default_cache(), pool.load), studies))
    for study, result in zip(studies, together, strict=True):
        for ours, alone in zip(result.cells, run_study(study, None).cells, strict=True):
            assert np.array_equal(ours.map, alone.map)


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
