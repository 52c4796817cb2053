"""The dashboard's entry: navigation and the shared sidebar. Start it with `camboard` or `streamlit run`."""

from pathlib import Path

import streamlit as st

from camboard.ui.frame import framed
from camboard.ui.sidebar import sidebar

PAGES = {
    "compare": "grid_view",
    "channels": "bar_chart",
    "stability": "troubleshoot",
    "evidence": "fact_check",
    "dataset": "photo_library",
    "models": "deployed_code",
    "report": "description",
}


def main() -> None:
    folder = Path(__file__).parent / "pages"
    pages = [
        st.Page(folder / f"{name}.py", title=name.title(), icon=f":material/{icon}:") for name, icon in PAGES.items()
    ]
    page = st.navigation(pages, position="top")
    with framed(page.title, pages):
        sidebar()
        page.run()


app = st.App(main)
