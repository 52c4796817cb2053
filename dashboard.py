"""The dashboard's entry: navigation and the shared sidebar. Start it with `camboard` or `streamlit run`.

To add a page, write pages/NAME.py and add "NAME" to `PAGES`, which is the order of the menu. A page is a script that
Streamlit runs from the top after every click. It starts with `header` from `camboard.ui.shell.frame`, takes its
results from `camboard.ui.work`, has `camboard.report.sections` make blocks of them, and draws those with
`camboard.ui.show`. It computes nothing itself. pages/evidence.py is a short one to copy.

Streamlit draws any bare string or expression in a page, so below a page's docstring, explain things in comments.
"""

from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware

from camboard.ui.server import POOL
from camboard.ui.shell.entry import WorkspaceEntry, printing_links
from camboard.ui.shell.frame import framed
from camboard.ui.shell.sidebar import sidebar
from camboard.ui.stability import diagnoses

# The pages have no icons, since Streamlit would fetch the open page's icon from Google to show in the browser tab.
PAGES = ("compare", "channels", "stability", "evidence", "dataset", "models", "report", "workspace")


def main() -> None:
    """Draws the menu, the sidebar and the open page. Streamlit calls it again after every click."""
    folder = Path(__file__).parent / "pages"
    pages = [st.Page(folder / f"{name}.py", title=name.title()) for name in PAGES]
    page = st.navigation(pages, position="top")
    with framed(page.title, pages):
        diagnoses.resume()
        sidebar(page.title)
        page.run()
    POOL.build_remembered()  # only now, since importing a framework would slow the drawing of the page


app = st.App(main, lifespan=printing_links, middleware=[Middleware(WorkspaceEntry)])
