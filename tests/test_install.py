"""The package as users get it: from a wheel or from git, in a new environment, run from another folder."""

import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.helpers.browsing import chromium, new_page, serving, tiles
from tests.helpers.paths import ROOT

pytestmark = pytest.mark.install
REQUIRED = "import importlib.metadata as m; print(*(one for one in m.requires('camboard') if 'extra' not in one))"
TOP_LEVEL = "import importlib.metadata as m; print(*{f.parts[0] for f in m.files('camboard')})"


def run(*command, cwd):
    return subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """One new environment for both sources, since unpacking PyTorch and TensorFlow takes most of the time."""
    folder = tmp_path_factory.mktemp("install") / "env"
    run(sys.executable, "-m", "venv", folder, cwd=folder.parent)
    yield folder
    shutil.rmtree(folder)  # several gigabytes


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_its_command_and_its_dashboard(source, environment, tmp_path):
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        [target] = tmp_path.glob("*.whl")
    python, command = environment / "bin/python", environment / "bin/camboard"
    run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "camboard", cwd=tmp_path)
    assert not command.exists()
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", target, cwd=tmp_path)

    # The second source finds the libraries there, so a missing requirement would show only here.
    listed = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
    assert set(run(python, "-c", REQUIRED, cwd=tmp_path).split()) == set(listed)
    names = {name for name in run(python, "-c", TOP_LEVEL, cwd=tmp_path).split() if "dist-info" not in name}
    assert names == {"camboard", ".."}  # the second holds the command
    printed = run(command, "compare", "sample:coffee", "-m", "timm:resnet18.a1_in1k", "--out", "out", cwd=tmp_path)
    assert "“espresso”" in printed
    with serving(command=(command, "--headless", "--port"), cwd=tmp_path) as (address, _), chromium() as browser:
        expect(tiles(new_page(browser, address))).to_have_count(12)
