"""What the commands take, write and print, and their exit status."""

import json
import subprocess
import sys

import numpy as np
import pytest

from camboard.cli.arguments import parse_arguments
from tests.helpers.explaining import cells_in
from tests.helpers.nets import RESNET, assert_close, gradcam_by_hand, tiny, to_tensor
from tests.helpers.paths import recipe


def test_compare_writes_raw_signed_maps(cli, photo, photo_file, tmp_path):
    options = ["--layer", "inner", "--layer", "deep", "--class", "1", "--class", "4", "--tensors"]
    status, _ = cli("compare", photo_file, "-m", recipe("healthy"), *options, "--out", tmp_path / "new/out")
    written = json.loads((tmp_path / "new/out/result.json").read_text())
    maps, tensors = (np.load(tmp_path / f"new/out/{name}.npz") for name in ("maps", "tensors"))
    assert (status, written["format"], len(written["cells"])) == (0, 1, 4)
    for cell in written["cells"]:
        expected = gradcam_by_hand(tiny()[0], to_tensor(photo), cell["class"], cell["layer"])
        assert (cell["model"], cell["method"], maps[cell["map"]].dtype) == ("recipes.py:healthy", "gradcam", np.float32)
        assert (cell["note"] is None) == (expected.max() > 0)
        assert_close(maps[cell["map"]], expected)
        assert_close(np.tensordot(tensors[cell["gradient"]].mean((1, 2)), tensors[cell["activation"]], 1), expected)


def test_a_layer_name_applies_to_the_models_that_have_it(cli, photo_file, tmp_path):
    cli("compare", photo_file, "-m", RESNET, "-m", recipe("healthy"), "--layer", "layer2.1", "--out", tmp_path)
    assert [cell["layer"] for cell in cells_in(tmp_path)] == ["layer2.1", "relu(inner)", "deep"]


@pytest.mark.parametrize("broken", ["timm:resnet81", "missing.py:load", "missing.keras"])
def test_one_failing_model_leaves_the_others(cli, photo_file, tmp_path, broken):
    status, printed = cli("compare", photo_file, "-m", broken, "-m", recipe("healthy"), "--out", tmp_path)
    assert (status, {cell["model"] for cell in cells_in(tmp_path)}) == (1, {"recipes.py:healthy"})
    assert f"{broken} failed" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--layer", "deeep"], "Did you mean 'deep'"),
        (["--method", "gradcum"], "Did you mean 'gradcam'"),
        (["--class", "5"], "0 to 4"),
        (["--class", "cat"], "no labels"),
        (["--preprocess", "size=0"], "2 to 2048"),
        (["--preprocess", "mean=128,std=64"], "scale of 0 to 1"),
        (["--labels", "missing.txt"], "Cannot read missing.txt"),
        (["--preprocess", "unit", "--preprocess", "raw"], "2 for 1 models"),
        (["-m", "weights.pt"], "need their architecture"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(cli, photo_file, tmp_path, options, message):
    status, printed = cli("compare", photo_file, "-m", recipe("healthy"), *options, "--out", tmp_path / "out")
    assert (status, printed.count("camboard:")) == (2, 1)
    assert message in printed
    assert not (tmp_path / "out").exists()


def test_settings_given_once_spare_a_pretrained_neighbour(cli, photo_file, tmp_path):
    (tmp_path / "r.py").write_text("from tests.helpers.nets import tiny\ndef bare(): return tiny()[0]")
    (tmp_path / "labels.txt").write_text("a\nb\nc\nd\ne")
    options = ["--preprocess", "unit,size=32", "--labels", tmp_path / "labels.txt", "--out", tmp_path]
    assert cli("compare", photo_file, "-m", RESNET, "-m", f"{tmp_path}/r.py:bare", *options)[0] == 0
    pretrained, own = json.loads((tmp_path / "result.json").read_text())["models"]
    assert "224 × 224 (bicubic), ImageNet" in pretrained["preprocessing"]
    assert "32 × 32 (bilinear), 0 to 1" in own["preprocessing"]
    assert (pretrained["top"][0][0], own["labels"]) == ("espresso", "your own")


@pytest.mark.parametrize("options", [["--device", "cpu"], ["--device=cpu", "--multi-label"]])
def test_options_may_stand_before_the_command(options):
    rest = ["cat.png", "-m", "timm:a", "--out", "out"]
    before = parse_arguments([*options, "-m", "compare", "compare", *rest])
    assert (before.device, before.models) == ("cpu", ["compare", "timm:a"])
    assert before == parse_arguments(["compare", *options, "-m", "compare", *rest])


def test_earlier_work_is_overwritten_only_when_asked(cli, photo_file, tmp_path):
    command = ["compare", photo_file, "-m", recipe("healthy"), "--out", tmp_path / "out"]
    cli(*command, "--class", "0")
    status, printed = cli(*command, "--class", "1")
    assert (status, cells_in(tmp_path / "out")[0]["class"], "--force" in printed) == (2, 0, True)
    assert (cli(*command, "--class", "1", "--force")[0], cells_in(tmp_path / "out")[0]["class"]) == (0, 1)
    assert cli(*command[:-1], photo_file)[0] == 2


def test_overwriting_leaves_nothing_of_the_old_result_to_mislead(cli, photo_file, tmp_path):
    options = [photo_file, "-m", recipe("healthy"), "--layer", "deep", "--out"]
    cli("compare", *options, tmp_path / "clean")
    cli("evidence", *options, tmp_path / "used", "--tensors")
    cli("replay", tmp_path / "used", "-m", recipe("healthy"), "--out", tmp_path / "used", "--force")
    assert (tmp_path / "used/replay.json").exists()
    cli("evidence", *options, tmp_path / "used", "--tensors", "--force")
    (tmp_path / "used/notes.txt").write_text("mine")
    cli("compare", *options, tmp_path / "used", "--force")
    clean, used = ({path.name for path in (tmp_path / name).iterdir()} for name in ("clean", "used"))
    assert used == clean | {"notes.txt"}


def test_a_full_disk_leaves_earlier_work_whole(cli, photo_file, tmp_path, monkeypatch):
    command = ["compare", photo_file, "-m", recipe("healthy"), "--out", tmp_path / "out", "--force"]
    cli(*command)
    before, calls = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}, []

    def filling(descriptor):
        calls.append(descriptor)
        if len(calls) > 3:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", filling)
    status, printed = cli(*command, "--class", "3")
    assert (status, "No space left" in printed) == (2, True)
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def imported_by(arguments):
    code = f"import sys\nfrom camboard.cli import main\ntry: main({arguments!r})\nfinally: print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


def test_frameworks_are_imported_only_when_needed(tmp_path):
    assert not imported_by(["--help"]) & {"torch", "tensorflow", "numpy", "streamlit"}
    loaded = imported_by(["compare", "sample:cat", "-m", RESNET, "--out", str(tmp_path)])
    assert loaded & {"torch", "tensorflow", "keras", "streamlit"} == {"torch"}
