"""Imports follow the data: model -> capture -> map -> statistics -> figure -> page or report."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "core/camboard"
LEVELS = [
    ["version", "errors", "arrays", "progress"],
    ["files", "geometry", "capture", "labels"],
    ["images", "label_files", "cache", "jobs"],
    ["models", "samples"],
    ["methods"],
    ["cell"],
    ["subject", "study", "similarity", "channels"],
    ["provenance"],
    ["result"],
    ["comparison"],
    ["stability", "evidence"],
    ["stored"],
    ["batch"],
    ["figures"],
    ["report"],
    ["api"],
    ["ui"],
    ["cli"],
    ["__init__", "__main__"],
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def all_imports():
    return [
        (path.relative_to(PACKAGE).with_suffix("").parts, name)
        for path in PACKAGE.rglob("*.py")
        for name in imports_of(path)
    ]


def test_imports_run_one_way():
    level = {name: at for at, names in enumerate(LEVELS) for name in names}
    inner = [(parts[0], name.split(".")[1]) for parts, name in all_imports() if name.startswith("camboard.")]
    assert len(inner) > 100
    assert {(owner, used) for owner, used in inner if owner != used and level[used] >= level[owner]} == set()


def test_frameworks_and_streamlit_stay_in_their_packages():
    def users(*libraries):
        return {parts[0] for parts, name in all_imports() if name.split(".")[0] in libraries}

    assert users("torch", "torchvision", "timm", "keras", "tensorflow") == {"models"}
    assert users("streamlit") == {"ui"}


def test_pages_compute_nothing():
    used = {name.split(".")[0] for path in (ROOT / "pages").glob("*.py") for name in imports_of(path)}
    assert used <= {"streamlit", "camboard", "dataclasses", "functools", "typing"}


def test_the_dashboards_shell_needs_no_framework():
    modules = {name for path in [ROOT / "dashboard.py", *(ROOT / "pages").glob("*.py")] for name in imports_of(path)}
    code = f"import sys, {', '.join(modules)}; camboard.models.imagenet.imagenet_labels(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"streamlit", "torch", "tensorflow"}.intersection(loaded) == {"streamlit"}


def test_the_server_is_private_by_default():
    config = tomllib.loads((ROOT / ".streamlit/config.toml").read_text())
    assert (config["server"]["address"], config["browser"]["gatherUsageStats"]) == ("127.0.0.1", False)
    assert set(config["server"]["allowedHosts"]) == {"127.0.0.1", "localhost"}
