"""Widgets that keep nothing themselves. Each shows a value from the view or the workspace, and stores changes there."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import streamlit as st

from camboard.data.images import MAX_BYTES
from camboard.errors import InputError
from camboard.ui.session import Session, current_session
from camboard.workspace.images import add_upload

T = TypeVar("T")


def callback(action: Callable[..., object], place: str = "top") -> Callable[..., None]:
    """Wraps a widget's callback so that its InputError is shown at `place`. A callback cannot draw by itself."""
    session = current_session()

    def run(*arguments: Any) -> None:
        try:
            with session.changing:
                action(*arguments)
        except InputError as error:
            session.say(str(error), place)

    return run


def tied(
    name: str,
    value: Any,
    store: Callable[[Any], object],
    options: object = None,
    read: Callable[[Any], Any] = lambda value: value,
    place: str = "top",
) -> dict[str, Any]:
    """The `key` and `on_change` for a widget that is drawn with this value. `store` gets each new one, through `read`.

    A widget remembers its own last value, and would send it back. So if the value or the `options` have changed from
    elsewhere, as by a link or another tab, the key changes too, which makes a fresh widget.
    """
    session = current_session()
    if session.shown.setdefault(name, (value, options)) != (value, options):
        session.shown[name] = value, options
        session.renew(name)
    key = session.key(name)

    def changed() -> None:
        new = read(st.session_state[key])
        session.shown[name] = new, options
        store(new)

    return {"key": key, "on_change": callback(changed, place)}


def choose_several(
    label: str,
    name: str,
    options: Mapping[str, str],
    chosen: Iterable[str],
    store: Callable[[tuple[str, ...]], object],
    **looks: Any,
) -> None:
    """Draws a box for choosing several of the `options`, which are captions by value."""
    chosen = tuple(chosen)
    ties = tied(name, chosen, store, dict(options), tuple)
    st.multiselect(
        label, list(options), chosen, lambda value: options.get(value, value), select_all=False, **ties, **looks
    )


def pick_one(label: str, name: str, options: Mapping[str, str], default: str | None = None, **looks: Any) -> str:
    """Draws a box for one of a page's own choices, and gives the chosen value. By default that is the first."""
    session, values = current_session(), list(options)
    value = next(one for one in (session.picked(name), default, values[0]) if one in options)
    assert value is not None
    ties = tied(name, value, lambda new: session.pick(name, [new]), dict(options))
    st.selectbox(label, values, values.index(value), lambda value: options.get(value, value), **ties, **looks)
    return value


def pick_several(label: str, name: str, options: Sequence[str], **looks: Any) -> list[str]:
    """As `pick_one`, for any number of the options."""
    session = current_session()
    chosen = [value for value in session.view.picks.get(name, ()) if value in options]
    choose_several(label, name, {value: value for value in options}, chosen, partial(session.pick, name), **looks)
    return chosen


def pick_number(label: str, name: str, low: int, high: int, default: int) -> int:
    """Draws a slider for one of a page's own choices, and gives the number."""
    session = current_session()
    picked = session.picked(name) or ""
    value = min(high, max(low, int(picked[:9]) if picked.isdecimal() else default))
    st.slider(label, low, high, value, **tied(name, value, lambda new: session.pick(name, [str(new)]), (low, high)))
    return value


def pick_switch(label: str, name: str) -> bool:
    """Draws a switch for one of a page's own choices, and says whether it is on."""
    session = current_session()
    is_on = session.picked(name) is not None
    st.toggle(label, is_on, **tied(name, is_on, lambda new: session.pick(name, ["on"] if new else [])))
    return is_on


def image_uploader(session: Session, label: str, name: str, choose: Callable[[list[str]], None], **looks: Any) -> None:
    """Draws a button that adds photos to the workspace. `choose` gets their ids."""
    key = session.key(name)

    def uploaded() -> None:
        added = []
        for file in st.session_state[key]:
            try:
                added.append(add_upload(session.workspace, file.getvalue(), file.name))
            except InputError as error:
                session.say(str(error))
        session.renew(name)
        if added:
            choose(added)

    st.file_uploader(
        label, accept_multiple_files=True, key=key, on_change=uploaded, max_upload_size=MAX_BYTES // 10**6, **looks
    )


def tabs(name: str, titles: Sequence[str]) -> tuple[str, Any]:
    """Draws tabs, and gives the open one's title and container. The others stay empty, and so cost nothing."""
    session = current_session()
    title = picked if (picked := session.picked(name)) and picked in titles else titles[0]
    ties = tied(name, title, lambda new: session.pick(name, [] if new == titles[0] else [new]))
    return title, st.tabs(titles, default=title, **ties)[titles.index(title)]
