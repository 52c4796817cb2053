"""The dashboard's entry: navigation and the shared sidebar. Start it with `camboard` or `streamlit run`."""

from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware

from camboard.ui.frame import framed
from camboard.ui.sidebar import sidebar
from camboard.ui.workspace import VisitorCookie

# No icons: Streamlit would fetch the open page's from Google, for the browser tab.
PAGES = ("compare", "channels", "stability", "evidence", "dataset", "models", "report")


def main() -> None:
    folder = Path(__file__).parent / "pages"
    pages = [st.Page(folder / f"{name}.py", title=name.title()) for name in PAGES]
    page = st.navigation(pages, position="top")
    with framed(page.title, pages):
        sidebar()
        page.run()


app = st.App(main, middleware=[Middleware(VisitorCookie)])
