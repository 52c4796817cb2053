"""Opening the dashboard's pages in Streamlit's AppTest, and reading what they show."""

import html
import re

from streamlit.testing.v1 import AppTest

from camboard.workspace.store import Workspace
from tests.helpers.paths import ROOT


def script(path):
    from pathlib import Path

    import streamlit as st

    from camboard.ui.shell.frame import framed
    from camboard.ui.shell.sidebar import sidebar

    page = Path(path) / f"{st.session_state['page']}.py"
    with framed(page.stem, []):
        sidebar(page.stem.title())
        exec(compile(page.read_text(), str(page), "exec"), {})


def visit(page, **query):
    app = AppTest.from_function(script, args=(str(ROOT / "pages"),), default_timeout=240)
    app.query_params.update(query)
    return turn_to(app, page)


def turn_to(app, page):
    app.session_state["page"] = page
    app.run()
    assert not app.exception
    return app


def words(app, tone=""):
    bodies = [element.proto.body for element in app.get("html") if "<style>" not in element.proto.body]
    return html.unescape(re.sub(r"<[^>]+>", " ", " ".join(body for body in bodies if tone in body)))


def pictures(app):
    return [image.url for element in app.get("image") for image in element.proto.imgs]


def button(app, label):
    return next(button for button in app.button if button.label == label)


def control(app, name):
    """The widget of this name, whichever key it has just now."""
    return app.get_by_key(app.session_state["session"].key(name))


def pick(app, name, *values):
    app.session_state["session"].pick(name, values)
    return app.run()


def cells(app):
    return app.session_state["session"].answers["result"][1].cells


def reopened(app, page, monkeypatch, **changes):
    """Another tab of the same browser, at the same address."""
    monkeypatch.setattr(
        "camboard.ui.session.own_workspace", lambda: Workspace(app.session_state["session"].workspace.folder)
    )
    return visit(page, **dict(app.query_params) | changes)
