"""What a visitor has uploaded or written. It is tied to a cookie, so that reloading the page loses none of it."""

import secrets
import tempfile
import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import streamlit as st
from starlette.middleware.base import BaseHTTPMiddleware

from camboard.data.images import Photo
from camboard.models.model import Settings
from camboard.models.recipe import Recipe
from camboard.report.blocks import Report
from camboard.ui import server
from camboard.util.lazy import cached_property

MOST_VISITORS = 32
_COOKIE = "camboard-visitor"


@dataclass
class Workspace:
    """One visitor's photos, models and report, which all their tabs share. It lasts no longer than the server."""

    photos: dict[str, Photo] = field(default_factory=dict)  # by digest
    recipes: dict[str, Recipe] = field(default_factory=dict)  # launched or uploaded, by name
    settings: dict[str, Settings] = field(default_factory=dict)  # by model name; they replace the recipe's own
    report: Report = field(default_factory=Report)
    # The latest URL's parameters, and the full choices behind them. A URL cannot name uploads, but a reload needs them.
    last_view: tuple[dict[str, list[str]], dict[str, Any]] | None = None

    @cached_property
    def _uploads(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="camboard-")

    def new_folder(self) -> Path:
        """Makes an empty temporary folder that is private to this visitor, and is deleted with the workspace."""
        return Path(tempfile.mkdtemp(dir=self._uploads.name))


class VisitorCookie(BaseHTTPMiddleware):
    """Gives each browser a random cookie, by which its workspace is found again."""

    async def dispatch(self, request: Any, call_next: Any) -> Any:
        """Adds the cookie to an HTML response if the request came without one."""
        response = await call_next(request)
        if _COOKIE not in request.cookies and "text/html" in response.headers.get("content-type", ""):
            response.set_cookie(_COOKIE, secrets.token_urlsafe(24), httponly=True, samesite="lax")
        return response


_BY_COOKIE: OrderedDict[str, Workspace] = OrderedDict()
_LOCK = threading.Lock()


def own_workspace() -> Workspace:
    """The workspace for this browser's cookie, or a new one with the models from the command line.

    Only those of the latest `MOST_VISITORS` are kept. A browser without the cookie gets a new one every time.
    """
    fresh = Workspace(recipes={recipe.name: recipe for recipe in server.launch.recipes})
    cookie = st.context.cookies.get(_COOKIE)
    if not isinstance(cookie, str):
        return fresh
    with _LOCK:
        found = _BY_COOKIE[cookie] = _BY_COOKIE.pop(cookie, fresh)  # moves it to the end, as the latest
        if len(_BY_COOKIE) > MOST_VISITORS:
            _BY_COOKIE.popitem(last=False)
    return found
