"""What surrounds every page: its styles, its header, and the handling of errors."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_args

import streamlit as st

from camboard.errors import InputError, describe
from camboard.figures.blocks import Section
from camboard.figures.style import Axis, ColourMap, View
from camboard.report.html import fragment
from camboard.ui.address import read_address
from camboard.ui.desk import desk
from camboard.ui.show import text

_LOGO = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 150 32"><rect y="2" width="28" height="28" rx="6" fill="#420A68"/>'
    '<circle cx="16" cy="15" r="9" fill="#DD513A"/><circle cx="17" cy="14" r="4.5" fill="#FCD225"/>'
    '<text x="36" y="23" font-family="sans-serif" font-size="20" font-weight="bold" fill="#808893">camboard</text></svg>'
)
_STYLES = """<style>
[data-testid="stMainBlockContainer"] { padding: 4rem 2rem 3rem; max-width: 1500px; }
[data-testid="stSidebarUserContent"] { padding-top: 0; }
[data-testid="stSidebarHeader"] { margin-bottom: 0; }
[data-testid="stMain"] h3 { padding: 0; }
[data-testid="stImageContainer"] img { border-radius: .3rem; max-height: 26rem; object-fit: contain; object-position: left; }
[data-testid="stSidebar"] [data-testid="stFileUploaderDropzone"] { padding: 0; background: none; }
[data-testid="stSidebar"] [data-testid="stFileUploaderDropzoneInstructions"] { display: none; }
[class*="st-key-tile"] { position: relative; }
[class*="st-key-open-"] { position: absolute; top: .3rem; left: .3rem; z-index: 2; }
[class*="st-key-open-"] button { min-height: 0; padding: .05rem .35rem; border: 0; color: #fff; background: #0008; }
</style>"""
_VIEWS = {"overlay": "Overlay", "heatmap": "Heatmap", "matrix": "Matrix", "added": "Added"}


def open_frame(title: str, pages: Sequence[Any]) -> None:
    st.set_page_config(
        f"{title} · camboard", _LOGO.replace("0 0 150 32", "0 2 28 28"), "wide", initial_sidebar_state=310
    )
    st.logo(_LOGO)
    st.html(_STYLES)
    st.html(fragment("styles"))
    st.session_state["pages"] = {page.title: page for page in pages}
    if "desk" not in st.session_state:
        read_address(desk())


def go_to(title: str) -> None:
    st.switch_page(st.session_state["pages"][title])


@contextmanager
def guarded() -> Iterator[None]:
    """A failure becomes one message. The traceback of one that is not the user's goes to the server's log."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, InputError):
            logging.getLogger("camboard").exception("A page failed")
        text(describe(error), "error")


def callback(action: Callable[..., None]) -> Callable[..., None]:
    """A callback cannot draw in place, so its message waits for the header."""

    def run(*arguments: Any) -> None:
        try:
            action(*arguments)
        except InputError as error:
            desk().messages.append(str(error))

    return run


def header(title: str, display: bool = True) -> Any:
    """Draws the page's title, and gives the bar beside it for further buttons."""
    bar = st.container(horizontal=True, vertical_alignment="center")
    bar.subheader(title, anchor=False, width="stretch")
    if display:
        with bar.popover("Display", icon=":material/palette:"):
            _display_controls()
    messages = st.container()
    while desk().messages:
        with messages:
            text(desk().messages.pop(0), "error")
    return bar


def _display_controls() -> None:
    kept: dict[str, Any] = {"persist_state": "session"}
    added = "Added puts the colours on top of the photo, as many tutorials do. Matrix shows the raw cells."
    st.segmented_control(
        "View", get_args(View), format_func=_VIEWS.__getitem__, key="view", required=True, help=added, **kept
    )
    st.selectbox(
        "Colour map", get_args(ColourMap), key="colour_map", help="Jet invents edges; the others do not.", **kept
    )
    st.slider("Opacity", 0.0, 1.0, step=0.05, key="opacity", **kept)
    st.toggle("One scale for all cells", key="shared_scale", help="Otherwise each map fills its own scale.", **kept)
    st.toggle("Show negative evidence", key="signed", help="Red counts for the class, and blue against it.", **kept)
    for column, key in zip(st.columns(2), ("rows", "columns"), strict=True):
        column.selectbox(key.title(), get_args(Axis), format_func=str.title, key=key, **kept)


def add_to_report(bar: Any, section: Callable[[], Section], title: str) -> None:
    """`section` is called only on a click."""
    with (
        bar.popover("Add to report", icon=":material/note_add:"),
        st.form("add-to-report", True, border=False, width=340),
    ):
        chosen = st.text_input("Title", placeholder=title, max_chars=200)
        notes = st.text_area("Notes", placeholder="What should your reader notice?", max_chars=10_000)
        if st.form_submit_button("Add", type="primary"):
            report = desk().report
            made = section()
            added = made.model_copy(update={"title": chosen or made.title, "notes": notes})
            desk().report = report.model_copy(update={"sections": [*report.sections, added]})
            st.toast(f"Added as part {len(report.sections) + 1} of the report.", icon=":material/check:")
