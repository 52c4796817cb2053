"""What import-linter, which holds the layers, cannot see."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
import tomllib

import camboard
from tests.helpers.paths import ROOT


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
    assert config["server"]["address"] == "127.0.0.1"
    assert config["browser"]["gatherUsageStats"] is False
    assert set(config["server"]["allowedHosts"]) == {"127.0.0.1", "localhost"}


def test_every_name_in_the_manual_is_defined_where_the_manual_shows_it():
    manual = " ".join(path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
    names = set(re.findall(r"\bcamboard((?:\.\w+)*)\.(\w+)\(", manual))
    assert {(".similarity", "agreement"), (".channels", "channels_of"), (".batch.dataset", "read_dataset")} <= names
    for module, name in names:
        found = getattr(importlib.import_module(f"camboard{module}"), name)
        assert found.__module__ == f"camboard{module}" if module else found.__module__.startswith("camboard.api.")


def test_the_python_interface_names_and_types_every_keyword_and_has_examples():
    functions = [value for name in camboard.__all__ if inspect.isfunction(value := getattr(camboard, name))]
    assert len(functions) == 11
    for function in functions:
        assert ">>> " in function.__doc__
        for parameter in inspect.signature(function).parameters.values():
            assert parameter.kind != parameter.VAR_KEYWORD
            assert parameter.annotation is not parameter.empty
