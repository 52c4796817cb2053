"""What a batch may resume from, and what makes it refuse or do an image again."""

import errno

import pytest

import camboard
from camboard import InputError
from camboard.evidence.faithfulness import FaithfulnessTest
from camboard.explain.explainer import Explainer
from camboard.models.recipe import Recipe
from tests.helpers.batches import assert_same_tables, fill, table_in
from tests.helpers.nets import tiny
from tests.helpers.paths import recipe

EDITABLE = """
from tests.helpers.nets import *
def load(): return Wrapped(lambda z, _: {factor} * z), lambda image: to_tensor(image) + {shift}
"""


@pytest.mark.parametrize("edit", [{"factor": 2}, {"shift": 0.5}])
@pytest.mark.parametrize("live", [True, False])
def test_a_batch_never_resumes_across_edited_code(folder, photo, tmp_path, edit, live):
    def model(**values):
        source = EDITABLE.format(**{"factor": 1, "shift": 0} | values)
        (tmp_path / "r.py").write_text(source)
        exec(compile(source, "r.py", "exec"), names := {})
        return names["load"]() if live else f"{tmp_path}/r.py:load"

    camboard.run_batch(folder, [model()], out := tmp_path / "out")
    photo.save(folder / "espresso/new.png")
    with pytest.raises(InputError, match=r"code.*--force"):
        camboard.run_batch(folder, [model(**edit)], out)
    assert camboard.run_batch(folder, [model()], out).resumed == 4


def test_an_edit_that_changes_no_stored_image_is_noticed_too(folder, tmp_path):
    camboard.run_batch(folder, [tiny()], tmp_path / "out")
    turning = tiny()[0], lambda image: tiny()[1](image.rotate(90) if image.height > image.width else image)
    with pytest.raises(InputError, match="code"):
        camboard.run_batch(folder, [turning], tmp_path / "out")


def test_another_folder_of_the_same_name_is_refused_and_a_moved_one_is_not(folder, photo, tmp_path):
    camboard.run_batch(folder, [tiny()], out := tmp_path / "out")
    before = (out / "table.parquet").read_bytes()
    with pytest.raises(InputError, match="other images"):
        camboard.run_batch(fill(tmp_path / "test/images", photo.rotate(180), 4), [tiny()], out)
    assert (out / "table.parquet").read_bytes() == before
    assert camboard.run_batch(folder.rename(tmp_path / "moved"), [tiny()], out).resumed == 4


def test_a_full_disk_at_the_report_loses_no_rows(cli, folder, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    command = ["batch", folder, "-m", recipe("healthy"), "--out", tmp_path / "out"]
    with monkeypatch.context() as patch:
        patch.setattr("camboard.util.output_folder.write_atomically", full)
        status, printed = cli(*command)
    assert status == 2
    assert "No space left" in printed
    assert "(4 done earlier)" in cli(*command)[1]


def test_unreadable_images_are_listed_and_changed_ones_done_again(cli, photo, tmp_path):
    folder = fill(tmp_path / "images", photo, 4)
    (folder / "espresso/=cut.jpg").write_bytes(b"\xff\xd8\xff")
    (folder / "espresso/._shadow.jpg").write_bytes(b"x")
    (folder / "notes.txt").write_text("no image")
    command = ["batch", folder, "-m", recipe("healthy"), "--faithfulness", "--out", tmp_path / "out"]
    status, printed = cli(*command)
    assert (status, table_in(tmp_path / "out")["image"].nunique(), printed.count("Skipped")) == (0, 4, 1)
    assert "espresso/=cut.jpg" in (tmp_path / "out/skipped.csv").read_text()
    cell = camboard.compare(folder / "espresso/001 猫.png", [recipe("healthy")]).cell()
    test = FaithfulnessTest(Explainer(Recipe.of(recipe("healthy")).build(), cell.input), cell.target)
    row = table_in(tmp_path / "out").set_index(["image", "layer"]).loc["espresso/001 猫.png", cell.layer]
    assert row["faithfulness"] == pytest.approx(test.measure(cell.map).score, abs=1e-4)
    photo.save(folder / "espresso/001 猫.png")
    (folder / "espresso/003 猫.png").unlink()
    assert "(2 done earlier)" in cli(*command)[1]
    cli(*command[:-1], tmp_path / "fresh")
    assert_same_tables(table_in(tmp_path / "out"), table_in(tmp_path / "fresh"))


def test_other_settings_on_the_same_folder_are_refused(photo, tmp_path):
    folder, out = fill(tmp_path / "images", photo, 2), tmp_path / "out"
    camboard.run_batch(folder, [recipe("new_head")], out)
    before = (out / "table.parquet").read_bytes()
    for options, changed in (({}, r"\(weights\)"), ({"methods": "layercam"}, "methods")):
        with pytest.raises(InputError, match=f"other settings.*{changed}"):
            camboard.run_batch(folder, [recipe("new_head")], out, **options)
    assert (out / "table.parquet").read_bytes() == before
    assert camboard.run_batch(folder, [recipe("healthy")], out, force=True).resumed == 0
    with pytest.raises(InputError, match="Diagnose it first"):
        camboard.run_batch(folder, [recipe("functional_dropout")], tmp_path / "other")
