"""The Dataset page through Streamlit's AppTest."""

import re
from dataclasses import replace

import pytest
import torch

import camboard
from camboard.batch.dataset import disagreements, read_dataset
from camboard.data.images import png_bytes
from camboard.models.recipe import Recipe
from camboard.models.settings import Settings
from camboard.report.formats.data_files import zip_bytes
from camboard.ui import server
from camboard.workspace.folders import add_folder
from camboard.workspace.store import new_id
from tests.helpers import bars
from tests.helpers.apptest import button, cells, control, pick, reopened, turn_to, visit, words
from tests.helpers.batches import fill, plant, reader
from tests.helpers.nets import RESNET, tiny
from tests.helpers.paths import recipe
from tests.helpers.squares import GREEN, RED, colour_layers, squares


def test_the_dataset_page_filters_a_finished_batch_and_opens_an_image(launch, photo, tmp_path, monkeypatch):
    models = [recipe("healthy"), RESNET]
    camboard.run_batch(fill(tmp_path / "images", photo, 8), models, tmp_path / "out")
    launch("healthy", batches=(tmp_path / "out",))
    app = visit("dataset")
    assert "Over 8 images from images" in words(app)
    assert "Grad-CAM at deep of recipes.py:healthy and layer4 of resnet18" in words(app)
    assert app.sidebar.multiselect.len == 0
    worst = disagreements(read_dataset(tmp_path / "out").view()).index
    photo.save(tmp_path / "images" / worst[1])
    assert words(app.run()).count("This photo has changed since") == 1
    assert "Over 4 images" in words(pick(app, "dataset.classes", "espresso"))
    monkeypatch.setattr("camboard.ui.dataset.shown.go_to", lambda title: None)
    pick(app, "dataset.classes").button("open-image-0-0").click().run()
    assert cells(turn_to(app, "compare"))[0].input.photo.name == worst[0].rsplit("/", 1)[1]
    assert list(app.session_state["session"].names.values()) == ["recipes.py:healthy", RESNET]


def test_the_dataset_pages_example_finds_its_planted_shortcut():
    shown = words(visit("dataset"))
    assert "model B relies on a mark at the bottom right for “cat”" in shown
    assert "Prefer model A" in shown
    assert "No shortcut was found in model A" in shown
    assert "Used by model B, and far less or not by model A" in shown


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
    assert len(workspace.state.folders) == 1
    assert "It has 4 images, 2 classes (Egyptian_cat and espresso) and no splits." in words(turn_to(app, "dataset"))
    shown = words(button(app, "Run").click().run())
    assert "4 images from pets.zip" in shown
    assert "pets/" not in shown
    assert "click Run" in words(control(app, "methods").set_value(["layercam"]).run())
    assert words(control(app, "methods").set_value([]).run()) == shown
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
    assert "was left in training mode" in words(app)
    before = words(button(turn_to(app, "dataset"), "Run").click().run(), "cb-table")
    assert "are old" not in words(app)
    (extra := folders[0] / "notes.txt").write_text("new")
    assert "the images, masks or metadata have changed" in words(app.run())
    extra.unlink()
    torch.save(state | {"head.bias": torch.arange(5.0) * 3}, tmp_path / "w.pt")
    assert "These results are old: mine.py:build has changed" in words(app.run())
    assert words(button(app, "Run again").click().run(), "cb-table") != before
    assert "are old" not in words(app)
    batches = app.session_state["session"].workspace.item("batches", "").glob("*/*/findings.json")
    earlier = min(batches, key=lambda file: file.stat().st_mtime).parent
    assert words(pick(app, "dataset.run", f"{earlier.parent.name}-{earlier.name}"), "cb-table") == before


@pytest.fixture
def erring(launch, tmp_path):
    """The page of a batch in which one model takes 11 ants for bees and 2 bees for ants, and the other is right."""
    labels = ["ant", "bee"]
    answers = {
        f"{labels[truth]}/{at}.png": [truth ^ (at < (11, 2)[truth]), truth] for truth in (0, 1) for at in range(30)
    }
    models = [reader("a", 0, labels), reader("b", 1, labels)]
    camboard.run_batch(plant(tmp_path / "images", answers), models, tmp_path / "out", layers="last")
    launch("healthy", batches=(tmp_path / "out",))
    return visit("dataset")


def test_the_gallery_pages_through_all_mistakes_and_narrows_to_one_kind(erring):
    def shown():
        return set(re.findall(r"Truly “\w+”\s+(\S+png)", words(erring)))

    first = shown()
    erring.number_input[0].set_value(2).run()
    assert (len(first), first | shown()) == (8, {f"ant/{at}.png" for at in range(11)} | {"bee/0.png", "bee/1.png"})
    pick(erring, "dataset.mistake", new_id("bee", "ant"))
    assert shown() == {"bee/0.png", "bee/1.png"}


def test_a_stopped_search_is_resumed_and_a_stopped_run_stays_in_reach(monkeypatch, photo, tmp_path):
    def cut_short(*arguments):
        raise camboard.InputError("Cut short.")

    folders = (fill(tmp_path / "pets", photo, 4),)
    monkeypatch.setattr(server, "launch", server.Launch((Recipe.of(recipe("healthy")),), folders=folders))
    app = turn_to(visit("compare"), "dataset")
    with monkeypatch.context() as patched:
        patched.setattr("camboard.batch.job.search_shortcuts", cut_short)
        button(app, "Look for shortcuts").click().run()
    assert "stopped before its end" in words(app.run())
    assert "A run with other choices was stopped" in words(control(app, "methods").set_value(["layercam"]).run())
    button(app, "Go back to its choices").click().run()
    assert "No shortcut could be looked for" in words(button(app, "Resume").click().run())


def test_opening_a_mistake_leaves_the_run_and_a_new_upload_offers_run(monkeypatch, launch, photo, tmp_path):
    launch("healthy")
    app = visit("compare")
    workspace = app.session_state["session"].workspace
    files = {f"{at}.png": png_bytes(photo.rotate(at)) for at in range(3)}
    monkeypatch.setattr("camboard.ui.dataset.shown.go_to", lambda title: None)
    first = add_folder(workspace, files, {}, {"labels.csv": b"file,label\n0.png,0\n1.png,1\n2.png,2"})
    before = words(button(turn_to(app, "dataset"), "Run").click().run(), "cb-lead")
    app.button("open-mistake-0-0").click().run()
    assert len({cell.class_index for cell in cells(turn_to(app, "compare"))}) == 2  # the answer and the label
    assert words(turn_to(app, "dataset"), "cb-lead") == before != ""
    [run] = workspace.item("batches", first).iterdir()
    pick(app, "dataset.run", f"{first}-{run.name}")
    pick(app, "dataset.source", add_folder(workspace, {"cat.zip": zip_bytes({"cat/1.png": files["1.png"]})}, {}))
    assert "It has 1 image, 1 class (cat) and no splits." in words(app)
    assert button(app, "Run")


def test_the_page_repairs_a_model_and_keeps_an_answer_through_another_run(monkeypatch, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "from torchvision.transforms import ToTensor\nfrom tests.helpers.bars import bars\n"
        "def build():\n    return bars(150), ToTensor()\n"
    )
    mine = replace(Recipe.of(f"{file}:build"), settings=Settings(labels=tuple(bars.LABELS)))
    monkeypatch.setattr(server, "launch", server.Launch((mine,), folders=(bars.write_bars(tmp_path / "bars"),)))
    app = turn_to(visit("compare"), "dataset")
    assert "relies on a mark at the bottom right" in words(button(app, "Look for shortcuts").click().run())
    assert "mine.py:build is repaired" in words(button(app, "Repair").click().run())
    assert "relies on" not in words(button(app, "It belongs to the class").click().run())
    control(app, "methods").set_value(["layercam"]).run()
    assert "You have said that a mark at the bottom right" in words(button(app, "Look for shortcuts").click().run())
    assert "relies on a mark" in words(button(app, "It does not").click().run())


def test_concepts_are_found_named_and_tried_on_the_page(launch, tmp_path, monkeypatch):
    squares(tmp_path / "pets", 16)
    (tmp_path / "net.py").write_text(
        "from tests.helpers.squares import *\ndef build():\n    return colour_layers(BLUE), ToTensor()\n"
    )
    model = camboard.model(f"{tmp_path / 'net.py'}:build", labels=["cat", "dog"], name="mine", task="classification")
    monkeypatch.setattr(server, "launch", server.Launch((model,), folders=(tmp_path / "pets",)))
    app = button(visit("dataset"), "Find concepts").click().run()
    number = re.search(
        r"In mine, concept (\d) counts most for “cat”. Without it, the score falls from 2.0 to 0.0", words(app)
    )[1]
    next(box for box in app.text_input if box.label.endswith(f"concept {number}")).set_value("blue tag").run()
    app = reopened(app, "dataset", monkeypatch)
    assert f"concept {number} (blue tag) counts most for “cat”" in words(app)
    [one for one in app.button if one.label == "Is it a shortcut?"][int(number) - 1].click().run()
    assert re.search(f"(part of “cat”: |As a shortcut, )concept {number}", words(app))
    app = pick(turn_to(app, "channels"), "channels.tab", "The map by concept")
    assert re.search(r"concept \d( \(blue tag\))? makes 100%", words(app))


def test_the_dataset_page_follows_a_recording_until_a_step_is_picked(launch, tmp_path):
    squares(tmp_path / "in", 4)
    recorder = camboard.Recorder(tmp_path / "in", tmp_path / "out", preprocess="unit", labels=["cat", "dog"])
    for step, colour in enumerate((GREEN, RED)):
        recorder.record(colour_layers(colour), step)
    launch("healthy", batches=(tmp_path / "out",))
    app = visit("dataset")
    assert "model at step 1 is right on all" in words(app)
    recorder.record(colour_layers(RED), 2)
    assert "model at step 2 is right on all" in words(app.run())
    app.select_slider[0].set_value(0).run()
    recorder.record(colour_layers(RED), 3)
    assert "model at step 0 is right on 50%" in words(app.run())


@pytest.mark.parametrize(("zip_name", "table"), [("train.zip", None), ("pics.zip", "train.csv")])
def test_an_upload_keeps_the_name_that_says_it_is_for_training(launch, photo, zip_name, table):
    launch("healthy")
    app = visit("compare")
    files = {f"{at % 2}/{at}.png": png_bytes(photo.rotate(at)) for at in range(4)}
    metadata = table and {table: b"file,label\n0.png,0\n1.png,1\n2.png,0\n3.png,1"}
    add_folder(app.session_state["session"].workspace, {zip_name: zip_bytes(files)}, {}, metadata)
    app = turn_to(app, "dataset")
    assert "1 split (train)" in words(app)
    assert "are for training" in words(button(app, "Run").click().run())
