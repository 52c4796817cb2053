"""Runs a Jupyter notebook's code from top to bottom in this process, as "Restart and run all" would."""

import ast
import asyncio
import inspect
import json
import linecache
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from camboard.errors import InputError
from camboard.models.observer.outputs import OutputWatcher
from camboard.util.files import read_bytes
from camboard.util.user_code import CELL_MARK
from camboard.util.versioned import MAX_BYTES

# Installing would change the user's environment on every launch. The rest only time or hide what their cell does.
_LEFT_OUT = re.compile(
    r"^(\s*)([!%]\s*(?:\S*pip3?|conda|mamba|apt|apt-get|uv)\s.*|%%(?:time|timeit|capture)\b.*)$", re.MULTILINE
)


def code_cells(path: Path) -> list[str]:
    """The source of each cell that holds code. Raises InputError unless the file is a notebook."""
    try:
        cells = json.loads(read_bytes(path, MAX_BYTES))["cells"]
        sources = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
        return [source.replace("\r\n", "\n") for source in sources if source.strip()]
    except InputError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path.name} is not a Jupyter notebook, or is damaged.") from error


def run_notebook(path: Path, outputs: OutputWatcher) -> dict[str, Any]:
    """Runs the cells in the notebook's own folder, with IPython's magics, and gives its variables.

    Each cell counts as a file of its own, so that a line can be named by its cell.
    """
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    os.chdir(path.parent)
    settings = Config(HistoryManager={"enabled": False})
    shell = InteractiveShell.instance(config=settings, ipython_dir=tempfile.mkdtemp())
    shell.register_magic_function(lambda _: None, "line", "matplotlib")  # no figure is shown anyway
    formatter: Any = shell.display_formatter
    formatter.format = outputs.noting(lambda *_, **__: ({}, {}), "display")
    for number, source in enumerate(code_cells(path), 1):
        name = f"{path}{CELL_MARK}{number}"
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        blank_lines = "\n" * (source[: len(source) - len(source.lstrip())].count("\n"))  # which IPython strips
        tree = ast.parse(blank_lines + shell.transform_cell(_LEFT_OUT.sub(r"\1pass", source)), name)
        if tree.body and isinstance(last := tree.body[-1], ast.Expr):  # Jupyter shows a cell's last value.
            last.value = ast.copy_location(ast.Call(ast.Name("display", ast.Load()), [last.value], []), last)
        with shell.builtin_trap:
            code = compile(ast.fix_missing_locations(tree), name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(awaited := eval(code, shell.user_ns)):
                asyncio.run(awaited)
    return dict(shell.user_ns)
