"""What surrounds every page: its styles, its header, and the handling of errors."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import streamlit as st

from camboard.errors import InputError, describe
from camboard.figures.blocks import Section
from camboard.figures.style import Axis, ColourMap, View
from camboard.report.html import fragment
from camboard.ui.address import read_address
from camboard.ui.desk import desk
from camboard.ui.show import text

_LOGO = Path(__file__).with_name("logo.svg").read_text()
_STYLES = Path(__file__).with_name("page.css")


@contextmanager
def framed(title: str, pages: Sequence[Any]) -> Iterator[None]:
    st.set_page_config(
        f"{title} · camboard", _LOGO.replace("0 0 150 32", "0 2 28 28"), "wide", initial_sidebar_state=310
    )
    st.logo(_LOGO)
    st.html(_STYLES)
    st.html(fragment("styles"))
    st.session_state["pages"] = {page.title: page for page in pages}
    if "desk" not in st.session_state:
        read_address(desk())
    with guarded():
        yield
    desk().messages.clear()  # only now, since a run that starts over has shown nothing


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
    with st.container():
        for message in desk().messages:
            text(message, "error")
    return bar


def _display_controls() -> None:
    def store(field: str) -> None:
        desk().style = desk().style.model_copy(update={field: st.session_state[field]})

    def tied(field: str) -> dict[str, Any]:
        """Set on every run, since a widget forgets its value on a page that lacks it."""
        st.session_state[field] = getattr(desk().style, field)
        return {"key": field, "on_change": store, "args": (field,)}

    views = "Matrix shows the raw cells. Added puts the colours on top of the photo's own, as many tutorials do."
    st.segmented_control("View", get_args(View), format_func=str.title, required=True, help=views, **tied("view"))
    st.selectbox("Colour map", get_args(ColourMap), help="Jet invents edges; the others do not.", **tied("colour_map"))
    st.slider("Opacity", 0.0, 1.0, step=0.05, **tied("opacity"))
    st.toggle("One scale for all cells", help="Otherwise each map fills its own scale.", **tied("shared_scale"))
    st.toggle("Show negative evidence", help="Red counts for the class, and blue against it.", **tied("signed"))
    for column, field in zip(st.columns(2), ("rows", "columns"), strict=True):
        column.selectbox(field.title(), get_args(Axis), format_func=str.title, **tied(field))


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
