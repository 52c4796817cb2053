"""What import-linter, which holds the layers, cannot see."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_pages_compute_nothing():
    used = {name.split(".")[0] for path in (ROOT / "pages").glob("*.py") for name in imports_of(path)}
    assert used <= {"streamlit", "camboard", "dataclasses", "functools", "typing"}


def test_the_dashboards_shell_needs_no_framework():
    modules = {name for path in [ROOT / "dashboard.py", *(ROOT / "pages").glob("*.py")] for name in imports_of(path)}
    code = f"import sys, {', '.join(modules)}; camboard.data.imagenet.imagenet_labels(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"streamlit", "torch", "tensorflow"}.intersection(loaded) == {"streamlit"}


def test_the_server_is_private_by_default():
    config = tomllib.loads((ROOT / ".streamlit/config.toml").read_text())
    assert (config["server"]["address"], config["browser"]["gatherUsageStats"]) == ("127.0.0.1", False)
    assert set(config["server"]["allowedHosts"]) == {"127.0.0.1", "localhost"}
