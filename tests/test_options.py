"""Messages name an option by its flag, and in the dashboard by the control that sets it."""

import ast
import re

import pytest

from camboard import options
from camboard.batch.schema import BatchLog
from camboard.batch.store import BatchStore, read_log
from camboard.cli.arguments import parse_arguments
from camboard.data.preprocessing import Preprocessing
from camboard.options import option
from camboard.ui.server import CONTROLS
from camboard.workspace.state import SavedSettings
from tests.helpers.apptest import visit, words
from tests.helpers.paths import ROOT

SOURCE = ROOT / "core/camboard"
CORE = [path for path in SOURCE.rglob("*.py") if path.relative_to(SOURCE).parts[0] not in ("cli", "ui", "options.py")]


def test_no_message_of_the_core_spells_out_a_flag():
    spelled = []
    for path in CORE:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
        spelled += [(path.name, text) for text in texts if isinstance(text, str) and re.search(r"(^|\s)--[a-z]", text)]
    assert spelled == []


def test_every_option_that_a_message_names_is_one_of_the_commands(capsys):
    for command in ([], ["batch"], ["diagnose-script"]):
        with pytest.raises(SystemExit):
            parse_arguments([*command, "--help"])
    flags = set(re.findall(r"--([a-z-]+)", capsys.readouterr().out))
    named = {name for path in CORE for name in re.findall(r"""\boption\(['"]([a-z-]+)""", path.read_text())}
    assert named <= flags
    assert named >= set(CONTROLS)


def test_a_page_names_its_own_control_and_leaves_the_users_text_alone():
    app = visit("compare", model="timm:resnet18.a1_in1k", **{"class": "label:--task"})
    assert "'--task'" in words(app)
    app = visit("compare", model="timm:resnet18.a1_in1k", layer="layer4")
    app.session_state["session"].models.set_settings("timm:resnet18.a1_in1k", SavedSettings(task="embedding"))
    assert "Give a reference image with “Like the image” in the sidebar" in words(app.run())


def test_a_stored_batch_notice_is_read_in_the_words_of_the_dashboard(tmp_path, monkeypatch):
    def notices():
        return [*Preprocessing(std=(1.0,), assumed=("size",)).caveats("m"), f"{option('window')} sets one for all."]

    monkeypatch.setattr(options, "_controls", {})
    BatchStore(tmp_path).write_log(BatchLog(notices=notices(), row_notices=notices()))
    options.name_options_by(CONTROLS)
    log = read_log(tmp_path)
    assert log.notices == log.row_notices == notices()
    assert "--" not in "".join(log.notices)
