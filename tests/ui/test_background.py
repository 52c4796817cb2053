"""Work that goes on behind the pages."""

import threading

from camboard.ui import background
from camboard.util.progress import silent
from camboard.workspace import home


def test_a_task_waits_for_a_stopped_one_of_its_name_that_has_not_ended(monkeypatch):
    monkeypatch.setattr(background, "_STOP_SECONDS", 0)
    workspace, may_end, order = home.workspace_at(home.new_key()), threading.Event(), []
    background.started(workspace, "run", lambda _: (may_end.wait(30), order.append("stopped")))
    background.stop(workspace, "run")
    resumed = background.started(workspace, "run", lambda _: order.append("resumed"))
    resumed.result(lambda task, done: may_end.set() if task.startswith("Waiting") else silent(task, done))
    assert order == ["stopped", "resumed"]
