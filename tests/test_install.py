"""The package as users get it: from a wheel or from git, in a new environment, run from another folder."""

import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.helpers.browsing import chromium, new_page, serving, tiles
from tests.helpers.paths import ROOT

pytestmark = pytest.mark.install
TOP_LEVEL = "import importlib.metadata as m; print(*{f.parts[0] for f in m.files('camboard')})"


def run(*command, cwd):
    return subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_compares_and_serves(source, tmp_path):
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        [target] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/camboard"
    try:
        run(python, "-m", "pip", "install", "--quiet", "--no-compile", target, cwd=tmp_path)
        names = {name for name in run(python, "-c", TOP_LEVEL, cwd=tmp_path).split() if "dist-info" not in name}
        assert names == {"camboard", ".."}  # the second holds the command
        printed = run(command, "compare", "sample:coffee", "-m", "timm:resnet18.a1_in1k", "--out", "out", cwd=tmp_path)
        assert "“espresso”" in printed
        with serving(command=(command, "--headless", "--port"), cwd=tmp_path) as (address, _), chromium() as browser:
            expect(tiles(new_page(browser, address))).to_have_count(12)
    finally:
        shutil.rmtree(tmp_path / "env")  # several gigabytes
