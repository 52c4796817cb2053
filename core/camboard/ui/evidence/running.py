"""Runs the tests of an image's maps as a task of the workspace, or reads their outcome from there."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

from camboard import tasks
from camboard.errors import InputError
from camboard.evidence.assessment import Evidence
from camboard.evidence.verdict import CellEvidence
from camboard.explain.result import Result
from camboard.ui import background
from camboard.ui.server import POOL
from camboard.ui.session import current_session
from camboard.ui.work import answer_to
from camboard.util.arrays import digest
from camboard.util.progress import Progress
from camboard.workspace.outcomes import evidence_id, keep_evidence, read_evidence


def current_evidence(result: Result, meanwhile: Callable[[Sequence[CellEvidence]], None]) -> Evidence:
    """The evidence for the cells of one image. The tests go on through a reload, and their outcome is kept.

    While they run, `meanwhile` draws the verdicts that are known.
    """
    session = current_session()
    workspace, name = session.workspace, digest(evidence_id(result), *(cell.map for cell in result.cells))

    def on_verdict(found: CellEvidence) -> None:
        if task := background.existing(workspace, name):
            task.so_far.append(found)

    def tested(progress: Progress) -> Evidence:
        task, drawn = background.started(workspace, name, test), 0

        def follow(step: str, done: float) -> None:
            nonlocal drawn
            progress(step, done)
            if len(so_far := list(task.so_far)) > drawn:
                drawn = len(so_far)
                session.answers["verdicts so far"] = name, so_far
                meanwhile(so_far)

        return task.result(follow)

    def test(progress: Progress) -> Evidence:
        try:
            evidence = tasks.assess(result.study, load=POOL.load, progress=progress, made=result, on_verdict=on_verdict)
            if evidence.ranked:
                with contextlib.suppress(InputError):  # a full disk must not hide the outcome
                    keep_evidence(workspace, evidence)
            return evidence
        finally:
            background.forget(workspace, name)

    def kept_or_tested(progress: Progress) -> Evidence:
        earlier, session.evidence_task = session.evidence_task, name
        if earlier != name:  # The visitor has moved on from those maps.
            background.stop(workspace, earlier)
        try:
            return read_evidence(workspace, result) or tested(progress)
        except background.Stopped as error:
            raise InputError("The tests were stopped in another tab. Reload this page to start them again.") from error

    def while_stopped() -> None:
        asked, so_far = session.answers.get("verdicts so far", (None, None))
        if asked == name:
            meanwhile(so_far)

    return answer_to("evidence", lambda: name, kept_or_tested, partial(background.stop, workspace, name), while_stopped)
