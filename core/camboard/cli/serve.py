"""Starts the dashboard, from a clone or from an installed package."""

import argparse
import importlib.util
import socket
import sys
import tomllib
from pathlib import Path
from typing import Any

from camboard.batch.store import read_settings
from camboard.cli.models import recipes_from
from camboard.errors import InputError
from camboard.models.names import with_unique_names
from camboard.ui import server


def serve(arguments: argparse.Namespace) -> None:
    """Checks the models' files, the batches and the port, and then runs the dashboard's server until it is stopped."""
    recipes = recipes_from(arguments)
    for path in (recipe.spec.path for recipe in recipes if recipe.spec and recipe.spec.path):
        if not path.is_file():
            raise InputError(f"There is no file {str(path)!r}.")
    for out in arguments.batch:
        read_settings(out)  # raises InputError if the folder is not a batch's
    for folder in (folder for folder in arguments.folder if not folder.is_dir()):
        raise InputError(f"{folder} is not a folder.")
    if arguments.masks and not (arguments.folder and arguments.masks.exists()):
        raise InputError("--masks needs a --folder, and a path that exists.")
    if arguments.metadata and not (arguments.folder and arguments.metadata.is_file()):
        raise InputError("--metadata needs a --folder, and a file that exists.")
    script = dashboard_script()
    config = _flattened(tomllib.loads((script.parent / ".streamlit" / "config.toml").read_text()))
    if arguments.headless:
        config["server.headless"] = True
    if arguments.port is not None:
        _check_port(arguments.port)
        config["server.port"] = arguments.port
    server.launch = server.Launch(
        with_unique_names(recipes),
        tuple(out.absolute() for out in arguments.batch),
        arguments.device,
        tuple(folder.resolve() for folder in arguments.folder),
        arguments.masks and arguments.masks.resolve(),
        arguments.metadata and arguments.metadata.resolve(),
    )
    spec = importlib.util.spec_from_file_location("camboard_dashboard", script)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.argv = [str(script)]
    spec.loader.exec_module(module)
    module.app.run(config=config)


def dashboard_script() -> Path:
    """The path of dashboard.py, which is inside the package when installed, and at the top of a clone."""
    package = Path(__file__).parents[1]
    installed = package / "_app" / "dashboard.py"
    return installed if installed.exists() else package.parents[1] / "dashboard.py"


def _flattened(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested TOML tables as one dictionary with dotted keys, such as "server.port", as Streamlit takes them."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _check_port(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}. Choose another with --port.") from error
