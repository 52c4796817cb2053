"""What the commands take, write and print, and their exit status."""

import html
import json
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch

import camboard
from camboard.cli.arguments import parse_arguments
from camboard.samples import sample
from tests.helpers.bars import write_bars
from tests.helpers.batches import fill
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


def imported_by(arguments):
    code = f"import sys\nfrom camboard.cli import main\ntry: main({arguments!r})\nfinally: print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


def test_frameworks_are_imported_only_when_needed(tmp_path):
    assert not imported_by(["--help"]) & {"torch", "tensorflow", "numpy", "streamlit"}
    loaded = imported_by(["compare", "sample:cat", "-m", RESNET, "--out", str(tmp_path)])
    assert loaded & {"torch", "tensorflow", "keras", "streamlit"} == {"torch"}


def test_a_pattern_is_a_series_in_natural_order(cli, photo, tmp_path):
    (runs := tmp_path / "runs [old]").mkdir()
    for epoch in (10, 2, 1):
        torch.save(timm.create_model("resnet10t", num_classes=2).state_dict(), runs / f"epoch{epoch}.pth")
    command = ["batch", fill(tmp_path / "images", photo, 2), "--preprocess", "unit,size=64", "--out", tmp_path / "out"]
    assert "No file matches" in cli(*command, "-m", f"timm:resnet10t@{runs}/step*.pth")[1]
    assert cli(*command, "-m", f"timm:resnet10t@{runs}/epoch*.pth")[0] == 0
    series = json.loads((tmp_path / "out/findings.json").read_text())["series"]
    assert series == {"runs [old]/epoch*.pth": [f"timm:resnet10t@epoch{epoch}.pth" for epoch in (1, 2, 10)]}
    assert "Over the 3 models of" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("window", ["5", "9,1", "a,b", "0,inf"])
def test_a_bad_window_is_refused(cli, photo_file, tmp_path, window):
    status, printed = cli("compare", photo_file, "-m", recipe("healthy"), "--window", window, "--out", tmp_path / "o")
    assert status == 2
    assert "two numbers" in printed


def test_evidence_writes_and_prints_what_python_gives(cli, photo_file, tmp_path):
    status, printed = cli("evidence", photo_file, "-m", recipe("healthy"), "--out", tmp_path / "out")
    expected = camboard.assess(photo_file, [recipe("healthy")]).ranked[0]
    first = json.loads((tmp_path / "out/evidence.json").read_text())["cells"][0]
    assert (status, first["faithfulness"]["score"]) == (0, expected.faithfulness.score)
    assert "For recipes.py:healthy, " in printed
    assert expected.sentence in html.unescape((tmp_path / "out/report.html").read_text())


def test_the_first_names_are_shown_as_read(cli, photo_file, tmp_path):
    (labels := tmp_path / "labels.txt").write_text("b,1\na,0\nc,2\nd,3\ne,4")
    printed = cli("compare", photo_file, "-m", recipe("healthy"), "--labels", labels, "--out", tmp_path / "out")[1]
    assert all("0: a, 1: b, 2: c" in text for text in (printed, (tmp_path / "out/report.html").read_text()))


def test_compare_writes_and_replays_several_images(cli, photos, tmp_path):
    files = [tmp_path / name for name in ("cats/1.png", "dogs/1.png", "dogs/2.png")]
    for file, photo in zip(files, photos, strict=False):
        file.parent.mkdir(exist_ok=True)
        photo.save(file)
    arguments = ["-m", recipe("healthy"), "--name", "mine", "--layer", "last", "--class", "2", "--tensors"]
    assert cli("compare", *files, *arguments, "--out", tmp_path / "out")[0] == 0
    cells = json.loads((tmp_path / "out/result.json").read_text())["cells"]
    assert [(cell["image"], cell["model"]) for cell in cells] == [
        (n, "mine") for n in ("cats/1.png", "dogs/1.png", "2.png")
    ]
    maps, tensors = np.load(tmp_path / "out/maps.npz"), np.load(tmp_path / "out/tensors.npz")
    for cell, photo in zip(cells, photos, strict=False):
        assert_close(maps[cell["map"]], gradcam_by_hand(tiny()[0], to_tensor(photo), 2))
        weights = tensors[cell["gradient"]].mean((1, 2), keepdims=True)
        assert_close((weights * tensors[cell["activation"]]).sum(0), maps[cell["map"]])
    status, printed = cli("replay", tmp_path / "out", "-m", recipe("healthy"), "--out", tmp_path / "again")
    assert (status, printed.count("identical")) == (0, 3)
    assert cli("compare", files[0], *arguments, "--out", tmp_path / "out", "--force")[0] == 0
    assert [path.name for path in (tmp_path / "out").glob("study-*")] == ["study-image.png"]


def test_compare_takes_an_output_a_task_and_a_reference(cli, photo, photo_file, tmp_path):
    (tmp_path / "r.py").write_text(
        "from tests.helpers.nets import *\ndef load(): return Wrapped(lambda z, f: (z, f)), to_tensor"
    )
    options = ["-m", f"{tmp_path}/r.py:load", "--output", 1, "--task", "embedding", "--like", "sample:cat"]
    status, printed = cli("compare", photo_file, *options, "--out", tmp_path / "out")
    assert status == 0
    features = tiny()[0].features(torch.stack([to_tensor(photo), to_tensor(sample("cat").image)]))
    expected = torch.cosine_similarity(*features, dim=0).item()
    assert expected < 1 - 1e-4  # or the photo's likeness to itself would pass
    assert cells_in(tmp_path / "out")[-1]["value"] == pytest.approx(expected, abs=1e-5)
    assert f"“like cat.png” similarity {expected:.3g}" in printed
    assert cli("replay", tmp_path / "out", *options[:2], "--out", tmp_path / "again")[0] == 0
    assert "A region is" in cli("compare", photo_file, *options, "--region", "0,0,200,100", "--out", tmp_path / "o")[1]


def test_a_proved_shortcut_exits_with_1(cli, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "from torchvision.transforms import ToTensor\nfrom tests.helpers.bars import bars\n"
        "def cheater():\n    return bars(150), ToTensor()\ndef honest():\n    return bars(0), ToTensor()\n"
    )
    folder = write_bars(tmp_path / "bars")
    for name, status in (("cheater", 1), ("honest", 0)):
        assert cli("batch", folder, "-m", f"{file}:{name}", "--shortcuts", "--out", tmp_path / name)[0] == status
