"""What surrounds every page: its styles, its header, and the handling of errors."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, get_args

import streamlit as st

from camboard.errors import InputError, describe
from camboard.report.blocks import Section
from camboard.report.render.html import fragment
from camboard.report.style import AxisChoice, NamedColourMap, View
from camboard.ui.address import read_address
from camboard.ui.session import current_session
from camboard.ui.show import text

_LOGO = Path(__file__).with_name("logo.svg").read_text()
_ICON = _LOGO.replace("0 0 150 32", "0 2 28 28")  # a narrower viewBox leaves the logo's mark without the name
_STYLES = Path(__file__).with_name("page.css")
_SIDEBAR_WIDTH = 310  # pixels


@contextmanager
def framed(title: str, pages: Sequence[Any]) -> Iterator[None]:
    """Sets up the page that is drawn inside the `with`, and shows any failure in it as a message.

    On a tab's first run, it also takes the choices from the URL.
    """
    st.set_page_config(f"{title} · camboard", _ICON, "wide", initial_sidebar_state=_SIDEBAR_WIDTH)
    st.logo(_LOGO)
    st.html(_STYLES)
    st.html(fragment("styles"))
    st.session_state["pages"] = {page.title: page for page in pages}
    if "session" not in st.session_state:
        read_address(current_session())
    with guarded():
        yield
    # Messages are cleared only at the end, since a run that starts over has not shown them.
    current_session().messages.clear()


def go_to(title: str) -> None:
    """Leaves this page for the one with this title."""
    st.switch_page(st.session_state["pages"][title])


@contextmanager
def guarded() -> Iterator[None]:
    """Shows a failure inside the `with` as one message, and goes on with the rest of the page.

    The traceback of a failure that is not the user's goes to the server's log.
    """
    try:
        yield
    except Exception as error:
        if not isinstance(error, InputError):
            logging.getLogger("camboard").exception("A page failed")
        text(describe(error), "error")


def callback(action: Callable[..., None]) -> Callable[..., None]:
    """Wraps a widget's callback so that its InputError is shown by `header`. A callback cannot draw in place."""

    def run(*arguments: Any) -> None:
        try:
            action(*arguments)
        except InputError as error:
            current_session().messages.append(str(error))

    return run


def header(title: str, display: bool = True) -> Any:
    """Draws the page's title and any waiting messages, and gives the bar beside the title for further buttons.

    `display` puts the Display menu, which changes the style, into that bar.
    """
    bar = st.container(horizontal=True, vertical_alignment="center")
    bar.subheader(title, anchor=False, width="stretch")
    if display:
        with bar.popover("Display", icon=":material/palette:"):
            _display_controls()
    with st.container():
        for message in current_session().messages:
            text(message, "error")
    return bar


def _display_controls() -> None:
    session = current_session()
    style = session.style

    def store(field: str, value: Any) -> None:
        old = session.style
        other = {"rows": "columns", "columns": "rows"}.get(field)
        session.style = old.model_copy(update={field: value})
        if other and value != "auto" and value == getattr(old, other):  # Rows and columns must differ, so they swap.
            session.choose(style=session.style.model_copy(update={other: getattr(old, field)}))

    def tied(field: str) -> dict[str, Any]:
        return session.tied(field, partial(store, field))

    def choice(label: str, field: str, kind: Any, **more: Any) -> None:
        now = getattr(style, field)  # An opened study may bring a colour map that is not on offer.
        at = get_args(kind).index(now) if now in get_args(kind) else None
        st.selectbox(label, get_args(kind), at, placeholder="The study's own", **tied(field), **more)

    views = "Matrix shows the raw cells. Added puts the colours on top of the photo's own, as many tutorials do."
    looks: dict[str, Any] = {"default": style.view, "format_func": str.title, "required": True, "help": views}
    st.segmented_control("View", get_args(View), **looks, **tied("view"))
    choice(
        "Colour map", "colour_map", NamedColourMap, help="Jet invents edges; the others do not.", disabled=style.signed
    )
    st.slider("Opacity", 0.0, 1.0, style.opacity, 0.05, **tied("opacity"))
    own_scale, signs = "Otherwise each map fills its own scale.", "Red counts for the class, and blue against it."
    st.toggle("One scale for each method", style.shared_scale, help=own_scale, **tied("shared_scale"))
    st.toggle("Show negative evidence", style.signed, help=signs, **tied("signed"))
    for column, field in zip(st.columns(2), ("rows", "columns"), strict=True):
        with column:
            choice(field.title(), field, AxisChoice, format_func=str.title)


def add_to_report(bar: Any, section: Callable[[], Section], title: str) -> None:
    """Draws the "Add to report" menu in the header's `bar`. `section` makes the part, and is called only on a click.

    `title` is only the placeholder of the title box. If the box is left empty, the section keeps its own title.
    """
    with (
        bar.popover("Add to report", icon=":material/note_add:"),
        st.form("add-to-report", True, border=False, width=340),
    ):
        chosen = st.text_input("Title", placeholder=title, max_chars=200)
        notes = st.text_area("Notes", placeholder="What should your reader notice?", max_chars=10_000)
        if st.form_submit_button("Add", type="primary"):
            report = current_session().workspace.report
            made = section()
            added = made.model_copy(update={"title": chosen or made.title, "notes": notes})
            current_session().workspace.report = report.model_copy(update={"sections": [*report.sections, added]})
            st.toast(f"Added as part {len(report.sections) + 1} of the report.", icon=":material/check:")
