"""Diagnosing a user's own script or notebook by launching it, down to the line at fault."""

import json
import textwrap

import nbformat
import numpy as np
import psutil
import pytest

import camboard
from camboard import InputError
from camboard.report.formats.data_files import json_bytes
from camboard.report.formats.diagnosis_file import parse_diagnosis
from camboard.report.sections.verdict import script_section
from tests.helpers.paths import FIXTURES, ROOT
from tests.helpers.processes import wait_until

TUTORIAL = ROOT / "examples/mobilenet_tutorial.py"
START = """\
import sys, torch
from torch import nn
from PIL import Image
from tests.helpers.nets import Tiny, settled, to_tensor
model, image = settled(Tiny()), Image.open(sys.argv[1])
"""


@pytest.fixture
def diagnose(tmp_path, photo_file):
    def run(body, start=START, **options):
        (tmp_path / "script.py").write_text(start + textwrap.dedent(body))
        return camboard.diagnose_script(tmp_path / "script.py", [str(photo_file)], **{"runs": 2, **options})

    return run


def found(conclusion):
    return [(f.kind, f.where, f.lines, f.proved) for f in conclusion.causes + conclusion.warnings]


def test_the_tutorial_script_is_traced_to_the_lines_that_make_its_head(cli, photo_file, tmp_path):
    status, printed = cli("diagnose-script", TUTORIAL, "--runs", 2, "--out", tmp_path / "out", "--", photo_file)
    lines = [
        f"{TUTORIAL.name}:{at}" for at, line in enumerate(TUTORIAL.read_text().splitlines(), 1) if "nn.Linear" in line
    ]
    [cause] = json.loads((tmp_path / "out/diagnosis.json").read_text())["causes"]
    assert (status, cause["kind"], cause["shown_by"]) == (1, "weights", "experiment")
    assert cause["where"] == ["classifier.0", "classifier.3", *lines]
    assert "side effects" in printed.splitlines()[0]
    assert all(str(TUTORIAL.parent) not in path.read_text() for path in (tmp_path / "out").iterdir())


def test_windows_and_a_shape_probe_leave_a_healthy_script_stable(diagnose, tmp_path):
    conclusion = diagnose(f"""
        import cv2, matplotlib, numpy as np
        matplotlib.use("TkAgg")
        import matplotlib.pyplot as plt
        model.spare = nn.Linear(2, 2)
        model(torch.randn(1, 3, 32, 32))
        model(to_tensor(image)[None])
        plt.imshow(image); plt.show(); image.show()
        cv2.namedWindow("w"); cv2.imshow("w", np.asarray(image))
        while cv2.waitKey(0) != 27:
            pass
        cv2.destroyAllWindows()
        open({str(tmp_path / "launches")!r}, "a").write("x")
        sys.exit(0)
    """)
    assert found(conclusion) == []
    assert (tmp_path / "launches").read_text() == "xxx"


def test_a_cause_hidden_behind_another_is_found_and_both_are_proved(diagnose):
    conclusion = diagnose("""\
        model.inner = nn.Conv2d(6, 6, 3, 1, 1)
        model.head = nn.Sequential(nn.Dropout(0.5), model.head)
        model(to_tensor(image)[None])
    """)
    assert found(conclusion) == [
        ("weights", ("inner",), ("script.py:6",), True),
        ("forward", ("head.0",), ("script.py:7",), True),
    ]


def test_observing_alone_proves_nothing(diagnose):
    body = """\
        from torchvision import transforms
        crop = transforms.RandomCrop(200)
        model.train()(to_tensor(crop(image))[None])
    """
    (cause, warning) = found(diagnose(body, experiments=False))
    assert cause == ("input", ("RandomCrop",), ("script.py:7",), False)
    assert warning[:2] == ("batch-statistics", ("stem.1",))


def test_a_seeded_head_is_found_to_be_untrained(diagnose):
    body = "torch.manual_seed(0)\nmodel.head = nn.Linear(10, 5)\nmodel.forward(to_tensor(image)[None])"
    assert found(diagnose(body)) == [("untrained", ("head",), ("script.py:7",), True)]


def test_what_follows_training_and_many_calls_is_judged(diagnose):
    body = """\
        x = to_tensor(image)[None]
        optimiser = torch.optim.SGD(model.train().parameters(), 0.01)
        for _ in range(15):
            model(x).softmax(1)[0, 0].backward()
            optimiser.step()
        model(x)
        [model.eval()(x) for _ in range(15)]
        nn.functional.dropout(model(x), 0.5).sum().backward()
    """
    conclusion = diagnose(body, runs=3)
    assert found(conclusion) == [("forward", ("the code before the score",), ("script.py:13",), True)]
    assert conclusion.causes[0].fix.count("\nnn.functional.dropout(model(x), 0.5, training=False).sum().backward()")


def test_a_seed_that_hides_dropout_is_mentioned(diagnose):
    body = (
        "torch.manual_seed(0)\nmodel.head = nn.Sequential(nn.Dropout(0.5), model.head)\nmodel(to_tensor(image)[None])"
    )
    assert "Only a seed keeps the launches alike: head.0" in diagnose(body).notes[0]


def test_launches_that_differ_are_never_called_stable(diagnose, tmp_path):
    conclusion = diagnose(f"""
        from pathlib import Path
        model(to_tensor(image)[None])
        if Path({str(tmp_path / "second")!r}).exists():
            model(-to_tensor(image)[None])
        Path({str(tmp_path / "second")!r}).touch()
    """)
    assert found(conclusion) == [("forward", ("script.py",), (), False)]


def test_weights_that_differ_to_no_effect_are_called_harmless_as_in_a_recipe(diagnose):
    conclusion = diagnose("""
        model.deep.append(nn.PReLU(init=torch.rand(()).item()))  # after a ReLU, its slope is never used
        model(to_tensor(image)[None])
    """)
    assert conclusion.stable
    assert conclusion.stages[0].status == "harmless"


def test_a_keras_scripts_new_head_is_traced_to_its_line(diagnose):
    body = """\
        import sys, numpy as np
        from PIL import Image
        from tensorflow import keras
        model = keras.Sequential([
            keras.Input((32, 32, 3)),
            keras.layers.Conv2D(4, 3, kernel_initializer="ones"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(3, name="scores"),
        ])
        x = np.asarray(Image.open(sys.argv[1]).resize((32, 32)))[None] / 255
        keras.Model(model.inputs, [model.layers[0].output, model.outputs[0]]).predict(x)
    """
    assert found(diagnose(body, start="")) == [("weights", ("scores",), ("script.py:8",), True)]


@pytest.mark.parametrize(
    ("body", "message", "timeout"),
    [
        ("x = 1\nraise KeyError('lost')", r"(?s)script.py\", line 2.*KeyError: 'lost'", 60),
        ("import time; time.sleep(600)", "still running after 1 seconds", 1),
        ("print('hello')", "called no PyTorch or Keras model", 60),
        ("input()", "EOFError", 60),
        ("import os; os._exit(3)", "status 3", 60),
    ],
)
def test_a_script_that_cannot_be_diagnosed_is_refused_with_the_reason(diagnose, body, message, timeout):
    with pytest.raises(InputError, match=message):
        diagnose(body, start="", timeout=timeout)


WITH_A_CHILD = """\
import pathlib, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
pathlib.Path(__file__).with_name(f"{child.pid}.pid").touch()
time.sleep(600)
"""


def is_over(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_timeout_ends_the_scripts_own_children(diagnose, tmp_path):
    with pytest.raises(InputError, match="still running"):
        diagnose(WITH_A_CHILD, start="", timeout=8)
    [child] = tmp_path.glob("*.pid")
    wait_until(lambda: is_over(int(child.stem)))


def test_sigterm_leaves_no_process_and_no_temporary_folder(spawn, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    (tmp_path / "script.py").write_text(WITH_A_CHILD)
    process = spawn("camboard", "diagnose-script", tmp_path / "script.py", "--out", tmp_path / "out")
    wait_until(lambda: any(tmp_path.glob("*.pid")))
    assert any(temporary.iterdir())
    process.terminate()
    assert (process.wait(60), list(temporary.iterdir())) == (143, [])
    wait_until(lambda: is_over(int(next(tmp_path.glob("*.pid")).stem)))


def test_a_script_may_print_what_the_consoles_code_page_lacks(diagnose, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    with pytest.raises(InputError, match="called no PyTorch or Keras model"):
        diagnose("print('\\u2192')", start="")


CAM = """\
import numpy as np
kept = []
model.deep.register_forward_hook(lambda module, inputs, output: kept.append(output))
logits = model(to_tensor(image)[None])
"""


def test_a_map_that_was_not_seen_is_not_called_stable(diagnose):
    conclusion = diagnose("model(to_tensor(image)[None])", experiments=False)
    assert "stable" not in conclusion.verdict
    assert "no heatmap was seen" in conclusion.verdict
    assert [check.status for check in conclusion.stages[-2:]] == ["untested", "untested"]


def test_a_map_that_varies_after_the_model_is_found_and_the_printed_seed_cures_it(diagnose, tmp_path):
    body = (
        CAM
        + "cam = kept[0][0].detach().numpy().sum(0)\n"
        + f"np.save({str(tmp_path / 'cam')!r}, cam * np.random.rand(*cam.shape))"
    )
    conclusion = diagnose(body)
    assert found(conclusion) == [("method", ("the code after the model",), ("script.py:11",), True)]
    assert conclusion.causes[0].fix.endswith("\nimport numpy as np; np.random.seed(0)")
    first, second = (np.asarray(picture.image) for picture in conclusion.pictures)
    assert not np.array_equal(first, second)
    again = parse_diagnosis(json_bytes(conclusion.as_json()))
    assert script_section(again) == script_section(conclusion)
    cured = diagnose(f"{conclusion.causes[0].fix}\n{body}", experiments=False)
    assert cured.verdict.startswith("The heatmap is stable")


def test_a_class_from_a_set_is_the_cause_target(diagnose):
    body = CAM + 'names = list({"cat", "dog", "fox"})\ntorch.autograd.grad(logits[0, names.index("cat")], kept[0])'
    [cause] = diagnose(body, runs=3).causes
    assert cause.kind == "target"
    assert cause.lines == ("script.py:10", "script.py:11")
    assert cause.proved
    assert cause.fix.endswith('\nnames = list(sorted({"cat", "dog", "fox"}))')


def test_keys_that_strict_false_dropped_are_named_and_the_printed_fix_cures_it(diagnose):
    start = (
        'state = {f"module.{key}": value for key, value in model.state_dict().items()}\nmodel.head = nn.Linear(10, 5)\n'
    )
    end = "\nimport matplotlib.pyplot as plt\n" + CAM + "plt.imshow(kept[0][0].sum(0).detach() * logits.sum().item())"
    [cause] = diagnose(start + "model.load_state_dict(state, strict=False)" + end, experiments=False).causes
    assert all(words in cause.why for words in ("strict=False) at script.py:8", "it dropped module."))
    assert diagnose(start + cause.fix + end, experiments=False).verdict.startswith("The heatmap is stable")


def test_a_notebook_with_magics_is_traced_to_cell_and_line(tmp_path, photo_file):
    cells = [
        "%matplotlib inline\n!pip install nothing\n" + START.replace("sys.argv[1]", repr(str(photo_file))),
        "%%time\nsize = 10",
        "# the new head\nmodel.head = nn.Linear(size, 5)",
        CAM + "import matplotlib.pyplot as plt\nplt.imshow((kept[0][0].sum(0) * logits[0, 0]).detach())",
    ]
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_markdown_cell("# Title"), *map(nbformat.v4.new_code_cell, cells)]
    )
    nbformat.write(notebook, tmp_path / "cam.ipynb")
    conclusion = camboard.diagnose_script(tmp_path / "cam.ipynb", runs=2, experiments=False)
    assert found(conclusion) == [("weights", ("head",), ("cam.ipynb, code cell 3, line 2",), False)]
    assert len(conclusion.pictures) == 2


def test_a_keras_script_that_loads_its_files_repeats(diagnose, tmp_path):
    import keras

    layers = [keras.layers.Conv2D(2, 3), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)]
    saved = keras.Sequential([keras.Input((32, 32, 3)), *layers])
    saved.set_weights([weights + 0.1 for weights in saved.get_weights()])  # as no initialiser leaves them
    saved.save(tmp_path / "m.keras")
    saved.save_weights(tmp_path / "m.weights.h5")
    body = f"""\
        import sys, keras, numpy as np
        from PIL import Image
        model = keras.models.clone_model(keras.saving.load_model({str(tmp_path / "m.keras")!r}))
        model.load_weights({str(tmp_path / "m.weights.h5")!r})
        x = np.asarray(Image.open(sys.argv[1]).resize((32, 32)), "float32")[None]
        model(x)
        np.save({str(tmp_path / "cam")!r}, np.asarray(model.layers[0](x))[0].sum(-1))
    """
    assert diagnose(body, start="", experiments=False).verdict.startswith("The heatmap is stable")


def test_a_released_diagnosis_opens_and_does_not_vouch_for_the_map():
    path = FIXTURES / "diagnosis-format-1.json"
    conclusion = parse_diagnosis(path.read_bytes())
    [cause] = conclusion.causes
    assert cause.kind == "weights"
    assert cause.proved
    assert "no record that the script's own heatmap was compared" in conclusion.notes[-1]
    with pytest.raises(InputError, match="not a usable diagnosis: name"):
        parse_diagnosis(b'{"format": 1}')


def test_a_photo_that_is_picked_at_random_is_not_blamed_on_a_crop(diagnose):
    body = "import random\nimage = image.rotate(random.uniform(0, 360))\n" + CAM + "print(kept[0][0].sum(0))"
    [cause] = diagnose(body, experiments=False).causes
    assert cause.kind == "input"
    assert "another photo is picked" in cause.why
    assert diagnose(f"{cause.fix}\n{body}", experiments=False).verdict.startswith("The heatmap is stable")


def test_a_blank_map_is_not_called_stable_and_an_unread_file_that_differs_is_named(diagnose, tmp_path):
    body = (
        CAM + f"print(kept[0][0, 0] * float('nan'))\nopen({str(tmp_path / 'm.raw')!r}, 'wb').write(np.random.bytes(9))"
    )
    conclusion = diagnose(body, experiments=False)
    assert "stable" not in conclusion.verdict
    assert "blank or not a number" in conclusion.verdict
    assert conclusion.notes[0].startswith("m.raw differed between launches")


def test_a_script_that_trains_over_its_own_checkpoint_is_launched_only_once(diagnose, tmp_path):
    import torch

    torch.save({"launches": 0}, tmp_path / "last.pt")
    body = f"""
        launches = torch.load({str(tmp_path / "last.pt")!r})["launches"]
        torch.optim.SGD(model.parameters(), 0.1).step()
        torch.save({{"launches": launches + 1}}, {str(tmp_path / "last.pt")!r})
        model(to_tensor(image)[None])
    """
    with pytest.raises(InputError, match=r"trains the weights in last\.pt and saves them over"):
        diagnose(body)
    assert torch.load(tmp_path / "last.pt") == {"launches": 1}
