"""What surrounds every page: its styles, its address, its header, and the handling of errors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, get_args

import streamlit as st

from camboard.errors import LOG, InputError, describe
from camboard.options import name_options_by
from camboard.report.formats.parts import Part
from camboard.report.render.html import fragment
from camboard.report.style import AxisChoice, NamedColourMap, View
from camboard.ui import show
from camboard.ui.server import CONTROLS
from camboard.ui.session import Session, current_session
from camboard.ui.shell.address import address_of, at_hand, view_at
from camboard.ui.shell.entry import LINK_PARAMETER, NEW
from camboard.ui.widgets import callback, tied
from camboard.util.text import listed
from camboard.workspace.parts import add_part
from camboard.workspace.state import Address
from camboard.workspace.store import new_id

__all__ = ["Part", "add_to_report", "framed", "go_to", "guarded", "header"]

_LOGO = Path(__file__).with_name("logo.svg").read_text()
_ICON = _LOGO.replace("0 0 150 32", "0 2 28 28")  # a narrower viewBox leaves the logo's mark without the name
_STYLES = Path(__file__).with_name("page.css")
_SIDEBAR_WIDTH = 310  # pixels
_BACK = "back"  # the parameter that page.js adds on a press of Back or Forward
_LAUNCHED = "launched"  # in the stored view: the models that the server was started with then


@contextmanager
def framed(title: str, pages: Sequence[Any]) -> Iterator[None]:
    """Sets up the page that is drawn inside the `with`, and shows any failure in it as a message."""
    name_options_by(CONTROLS)
    st.set_page_config(f"{title} · camboard", _ICON, "wide", initial_sidebar_state=_SIDEBAR_WIDTH)
    st.logo(_LOGO)
    st.html(_STYLES)
    st.html(fragment("styles"))
    st.session_state["pages"] = {page.title: page for page in pages}
    session = current_session()
    try:
        session.workspace.state  # noqa: B018  (reading it checks it)
    except InputError as error:
        show.text(f"Your workspace cannot be opened, and is left as it is. {error}", "error")
        st.html(f'<a href="?{LINK_PARAMETER}={NEW}">Start another workspace</a>')
        st.stop()
    _follow_address(session)
    if leaving := st.session_state.pop("leaving-for", None):
        st.switch_page(st.session_state["pages"][leaving])
    with guarded():
        yield
    # Messages are cleared only at the end, since a run that starts over has not shown them.
    session.messages.clear()


def _follow_address(session: Session) -> None:
    """Takes the view from the URL in a new tab or after Back, and then makes the URL say what the view is."""
    given = {key: st.query_params.get_all(key) for key in st.query_params}
    wanted, lost = dict(given), list[str]()
    mark = "".join(wanted.pop(_BACK, []))
    if session.address is None or (wanted and mark and mark != session.went_back):
        session.went_back = mark
        try:
            session.view, lost = view_at(wanted or _last_view(session), session.first_view, session.models)
        except InputError as error:
            session.say(f"The settings in this link were not used: {error}")
    session.view, missing = at_hand(session.view, session.models)
    for sentence in (*missing, *lost):
        session.say(sentence, tone="warning")
    address = address_of(session.view, session.models)
    if address != (session.address or address_of(session.first_view, session.models)):
        session.workspace.keep_view(address | {_LAUNCHED: list(session.models.launched)})
    session.address = address
    if address != given:
        st.query_params.from_dict(address)


def _last_view(session: Session) -> Address:
    """The address at which the visitor left off. After a start with other models, only its images are kept."""
    last, launched = session.workspace.last_view, list(session.models.launched)
    if last.pop(_LAUNCHED, []) == launched or not launched:
        return last
    return {key: values for key, values in last.items() if key in ("sample", "window")}


def go_to(title: str) -> None:
    """Leaves for the page with this title, on the run that follows. It is for a callback."""
    st.session_state["leaving-for"] = title


@contextmanager
def guarded() -> Iterator[None]:
    """Shows a failure inside the `with` as one message, and goes on with the rest of the page.

    The traceback of a failure that is not the user's goes to the server's log.
    """
    try:
        yield
    except Exception as error:
        if not isinstance(error, InputError):
            LOG.exception("A page failed")
        show.text(describe(error), "error")


def header(title: str, display: bool = True, grid: bool = True) -> Any:
    """Draws the page's title and any waiting messages, and gives the bar beside the title for further buttons.

    `display` puts the Display menu into that bar, and `grid` adds its controls for a grid.
    """
    bar = st.container(horizontal=True, vertical_alignment="center")
    bar.subheader(title, anchor=False, width="stretch")
    if display:
        with bar.popover("Display", icon=":material/palette:"):
            _display_controls(grid)
    show.messages("top")
    with st.container():
        _lacking_models()
    return bar


def _lacking_models() -> None:
    """Says which of an opened study's models are not at hand, and lets the visitor name one of theirs for each."""
    session = current_session()
    if not (lacking := session.lacking):
        return
    files = {
        model: name for model, name in session.models.own.items() if (spec := session.recipe(model).spec) and spec.local
    }
    show.text(
        f"The sidebar lacks {listed(name for name, _ in lacking.models)}: none of your models has the same weights "
        "as in the part that it shows. Upload what is missing on the Models page, or start camboard with it.",
        "warning",
    )

    def choose(stored: tuple[str, str | None], model: str) -> None:
        session.stand_ins[stored] = model
        lacking.again()

    with st.container(horizontal=True, vertical_alignment="bottom"):
        for stored in lacking.models if files else ():
            ties = tied(f"stand-in-{new_id(stored)}", None, partial(choose, stored), files)
            label = show.literal(f"Or let one of yours stand for {stored[0]}")
            st.selectbox(label, files, None, files.__getitem__, width=380, **ties)
        st.button("Look again", on_click=callback(lacking.again))
        st.button("Dismiss", on_click=setattr, args=(session, "lacking", None), type="tertiary")


def _display_controls(grid: bool) -> None:
    session = current_session()
    style = session.style

    def store(field: str, value: Any) -> None:
        old, changes = session.style, {field: value}
        other = {"rows": "columns", "columns": "rows"}.get(field)
        if other and value != "auto" and value == getattr(old, other):  # Rows and columns must differ, so they swap.
            changes[other] = getattr(old, field)
        session.change(style=old.model_copy(update=changes))

    def ties(field: str) -> dict[str, Any]:
        return tied(field, getattr(style, field), partial(store, field))

    def choice(label: str, field: str, kind: Any, **more: Any) -> None:
        now = getattr(style, field)  # An opened study may bring a colour map that is not on offer.
        at = get_args(kind).index(now) if now in get_args(kind) else None
        st.selectbox(label, get_args(kind), at, placeholder="The study's own", **ties(field), **more)

    views = "Matrix shows the raw cells. Added puts the colours on top of the photo's own, as many tutorials do."
    looks: dict[str, Any] = {"default": style.view, "format_func": str.title, "required": True, "help": views}
    st.segmented_control("View", get_args(View), **looks, **ties("view"))
    jet = "Jet invents edges; the others do not."
    choice("Colour map", "colour_map", NamedColourMap, help=jet, disabled=style.signed and grid)
    st.slider("Opacity", 0.0, 1.0, style.opacity, 0.05, **ties("opacity"))
    if not grid:
        return
    own_scale, signs = "Otherwise each map fills its own scale.", "Red counts for the class, and blue against it."
    st.toggle("One scale for each method", style.shared_scale, help=own_scale, **ties("shared_scale"))
    st.toggle("Show negative evidence", style.signed, help=signs, **ties("signed"))
    for column, field in zip(st.columns(2), ("rows", "columns"), strict=True):
        with column:
            choice(field.title(), field, AxisChoice, format_func=str.title)


def add_to_report(bar: Any, part: Callable[[], Part], title: str) -> None:
    """Draws the "Add to report" menu in the header's `bar`. `part` makes what is on screen, and is called on a click.

    `title` is only the placeholder of the title box. If the box is left empty, the part keeps its own title.
    """
    session = current_session()
    key = session.key("add")

    def add() -> None:
        chosen, notes = st.session_state[f"{key}-title"].strip(), st.session_state[f"{key}-notes"]
        number, is_new = add_part(session.workspace, part(), chosen, notes)
        session.renew("add")
        said = "Added as part {} of the report." if is_new else "This is part {} of the report already."
        st.toast(said.format(number), icon=":material/check:")

    with (
        bar.popover("Add to report", icon=":material/note_add:", key=key),
        st.form(f"{key}-form", border=False, width=340),
    ):
        st.text_input("Title", placeholder=title, max_chars=200, key=f"{key}-title")
        st.text_area("Notes", placeholder="What should your reader notice?", max_chars=10_000, key=f"{key}-notes")
        st.form_submit_button("Add", type="primary", on_click=callback(add))
