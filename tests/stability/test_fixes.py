"""Each printed fix runs where it is pasted, and cures what it is for. The pasting follows only what is printed."""

import re
import textwrap
from pathlib import Path

import pytest

import camboard
from camboard import InputError
from camboard.models.observer.log import SkippedKeys
from camboard.stability.fixes.mends import with_fitting_keys
from camboard.stability.fixes.pretrained import with_pretrained_head
from camboard.stability.fixes.user_code import UserCode
from camboard.stability.recipe import procedure, reruns
from camboard.stability.script.launches import Launcher

IMPORTS = """\
import timm, torch
import torch.nn.functional as F
from torch import nn
from torchvision import transforms
from torchvision.transforms import RandomCrop
from tests.helpers.nets import Tiny, settled, to_tensor
"""
PRETRAINED = 'timm.create_model("resnet18.a1_in1k", pretrained=True'
SMALL = "transforms.Compose([transforms.Resize((64, 64)), transforms.ToTensor()])"
RECIPES = {
    "a crop and a flip": """
        steps = transforms.Compose([
            transforms.RandomResizedCrop(32),  # größer
            transforms.RandomHorizontalFlip(),
            transforms.RandomApply([transforms.ColorJitter(0.4)]),
            transforms.ToTensor(),
        ])
        def build():
            return settled(Tiny()), steps
    """,
    "a crop by its bare name": """
        def build():
            return settled(Tiny()), lambda image: to_tensor(RandomCrop(size=100)(image))
    """,
    "dropout": """
        def build():
            net = settled(Tiny())
            net.head = nn.Sequential(nn.Dropout(), net.head)
            return net, to_tensor
    """,
    "functional dropout": """
        class Net(Tiny):
            def forward(self, x):
                return self.head(F.dropout(self.features(x), p=0.5))
        def build():
            return settled(Net()), to_tensor
    """,
    "training mode": """
        def build():
            return settled(Tiny()).train(), to_tensor
    """,
    "a whole checkpoint with a prefix": """
        def build():
            weights = {f"module.{key}": value for key, value in settled(Tiny()).state_dict().items()}
            net = Tiny()
            net.load_state_dict({"epoch": 3, "state_dict": weights}, strict=False)
            return net.eval(), to_tensor
    """,
    "a replaced head": f"""
        def build():
            net = {PRETRAINED})
            net.fc = nn.Linear(512, 2)
            nn.init.xavier_uniform_(net.fc.weight)
            return net.eval(), {SMALL}
    """,
    "another number of classes": f"""
        def build():
            return {PRETRAINED}, num_classes=2).eval(), {SMALL}
    """,
    "a stem for gray images": f"""
        def build():
            model = {PRETRAINED})
            stem = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
            stem.weight.data = model.conv1.weight.data.sum(1, keepdim=True)
            model.conv1, model.fc = stem, nn.Linear(512, 2)
            return model.eval(), transforms.Compose([transforms.Grayscale(), {SMALL}])
    """,
    "a setting that turns the pretrained weights off": f"""
        PRETRAINED = False
        def build():
            return timm.create_model("resnet18.a1_in1k", pretrained=PRETRAINED, num_classes=2).eval(), {SMALL}
    """,
    "a trunk that gives its features": f"""
        def build():
            trunk = {PRETRAINED}, features_only=True, out_indices=[4])
            trunk.register_forward_hook(lambda module, given, output: output[0].mean((2, 3)))
            return nn.Sequential(trunk, nn.Linear(512, 2)).eval(), {SMALL}
    """,
    "a class of one's own": f"""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.trunk = {PRETRAINED}, num_classes=0)
                self.head = nn.Linear(512, 2)
            def forward(self, x):
                return self.head(self.trunk(x))
        def build():
            return Net().eval(), {SMALL}
    """,
}


def pasted(source, fix):
    edits = re.findall(
        r"# In \S+:(\d+), (replace|just above) this:\n((?:#  .*\n)+)# \w+ this:\n((?:[^#\n].*\n?)+)", fix
    )
    assert edits
    lines = source.split("\n")
    for number, how, quote, code in sorted(edits, key=lambda edit: -int(edit[0])):
        at, quoted = int(number) - 1, [line[1:].strip() for line in quote.splitlines()]
        assert [line.strip() for line in lines[at : at + len(quoted)]] == quoted
        lines[at : at + len(quoted) * (how == "replace")] = code.splitlines()
    return "\n".join(lines)


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(reruns, "FRESH_PROCESSES", 0)


@pytest.mark.parametrize("case", RECIPES)
def test_a_recipe_is_cured_by_its_fix(photo, tmp_path, case):
    (file := tmp_path / "net.py").write_text(source := IMPORTS + textwrap.dedent(RECIPES[case]), "utf-8")
    before = camboard.diagnose(photo, f"{file}:build", 4)
    [finding] = before.causes + before.warnings
    file.write_text(pasted(source, finding.fix), "utf-8")
    after = camboard.diagnose(photo, f"{file}:build", 3)
    assert after.causes + after.warnings == []


def test_a_script_is_cured_by_its_fixes_and_no_folder_is_shared(photo_file, tmp_path):
    source = IMPORTS.replace("timm, ", "") + textwrap.dedent(f"""
        from PIL import Image
        net = settled(Tiny()).train()
        x = to_tensor(transforms.RandomCrop(100)(Image.open({str(photo_file)!r})))
        print(net.head(net.features(x[None])))
    """)
    (file := tmp_path / "cam.py").write_text(source)
    before = camboard.diagnose_script(file, runs=2, experiments=False)
    assert [one.kind for one in before.causes + before.warnings] == ["input", "batch-statistics"]
    assert str(tmp_path) not in str(before.as_json())
    file.write_text(pasted(source, f"{before.causes[0].fix}\n\n{before.warnings[0].fix}"))
    after = camboard.diagnose_script(file, runs=2, experiments=False)
    assert after.causes + after.warnings == []


def test_steps_that_only_some_launches_run_are_blamed_as_steps(photo_file, tmp_path):
    (file := tmp_path / "cam.py").write_text(
        IMPORTS.replace("timm, ", "") + f"from PIL import Image\nimport os\nphoto = Image.open({str(photo_file)!r})\n"
        "steps = transforms.RandomApply([transforms.Grayscale(3)], p=int(os.environ['PYTHONHASHSEED']) % 2)\n"
        "settled(Tiny())(to_tensor(steps(photo))[None])"
    )
    [cause] = camboard.diagnose_script(file, runs=2, experiments=False).causes
    assert (cause.kind, cause.where) == ("input", ("RandomApply",))


def test_a_flip_that_has_not_struck_is_not_called_stable(photo_file, tmp_path):
    (file := tmp_path / "cam.py").write_text(
        IMPORTS.replace("timm, ", "") + f"from PIL import Image\nphoto = Image.open({str(photo_file)!r})\n"
        "settled(Tiny())(to_tensor(transforms.RandomHorizontalFlip(1e-9)(photo))[None])"
    )
    verdict = camboard.diagnose_script(file, runs=2, experiments=False).verdict
    assert "perhaps by luck: RandomHorizontalFlip at cam.py:9" in verdict


def test_a_recipe_that_is_edited_meanwhile_gets_no_verdict(photo, tmp_path):
    (file := tmp_path / "net.py").write_text(IMPORTS + "def build():\n    return settled(Tiny()), to_tensor\n")
    study = camboard.compare(photo, f"{file}:build", "last").study

    def edit(task, _):
        if task == "Run 3 of 4":
            file.write_text(file.read_text().replace("settled(Tiny())", "Tiny().eval()"))

    with pytest.raises(InputError, match=r"net\.py changed during the diagnosis"):
        procedure.diagnose_study(study, 4, edit)


def test_a_script_that_is_edited_meanwhile_gets_no_verdict(tmp_path):
    (file := tmp_path / "cam.py").write_text("size = 1")
    launcher = Launcher(file, [], 10, 2, lambda *_: None)
    launcher.check_unchanged()
    file.write_text("size = 2")
    with pytest.raises(InputError, match=r"cam\.py changed during the diagnosis"):
        launcher.check_unchanged()


def test_two_fixes_of_one_line_say_that_both_must_be_made(photo, tmp_path):
    build = "def build():\n    return settled(Tiny()).train(), lambda image: to_tensor(RandomCrop(size=100)(image))\n"
    (file := tmp_path / "net.py").write_text(IMPORTS + build)
    assert "Several fixes change net.py:8" in " ".join(camboard.diagnose(photo, f"{file}:build", 4).notes)


@pytest.mark.parametrize(("opened", "explained"), [("sys.argv[1]", "sample:cat"), ("path", "dog.jpg")])
def test_the_pretrained_head_explains_no_picture_that_the_script_has_saved(in_own_folder, opened, explained):
    for name in ("gradcam.png", "dog.jpg"):
        Path(name).touch()
    source = f"out = 'gradcam.png'\npath = 'dog.jpg'\nnet = {PRETRAINED})\nImage.open({opened}).save(out)"
    assert f"compare({explained!r}," in with_pretrained_head(UserCode({"cam.py": source}))


def test_a_prefix_is_found_in_a_file_that_lacks_the_head():
    skipped = SkippedKeys("cam.py:1", ("a.weight", "b.weight", "fc.weight"), ("module.a.weight", "module.b.weight"))
    fix = with_fitting_keys(UserCode({"cam.py": "net.load_state_dict(state, strict=False)"}), skipped)
    assert fix.endswith("{key.removeprefix('module.'): value for key, value in state.items()}, strict=False)")
