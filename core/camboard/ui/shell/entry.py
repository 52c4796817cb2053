"""How a browser gets to its workspace: by a cookie, or by a link that the server prints when it starts."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import streamlit as st
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from camboard.util.text import size_in_words
from camboard.workspace import home
from camboard.workspace.store import Workspace, new_id

LINK_PARAMETER = "workspace"
NEW = "new"  # as that parameter's value, it leads to an empty workspace
_COOKIE = "camboard-workspace"
_COOKIE_SECONDS = 400 * 24 * 3600  # the longest that browsers allow; each visit starts it anew
_SCRIPT = f"<script>{Path(__file__).with_name('page.js').read_text()}</script>".encode()
# With these, the page could come as "not modified" or compressed, and neither the cookie nor the script be added.
_DROPPED_HEADERS = (b"if-none-match", b"if-modified-since", b"accept-encoding")
_MOST_LINKS = 10


class WorkspaceEntry(BaseHTTPMiddleware):
    """Gives each browser the key of its workspace in a cookie, and adds page.js to the dashboard's page."""

    async def dispatch(self, request: Any, call_next: Any) -> Any:
        """Leaves all alone but the request for the page itself."""
        is_file = any(f"/{folder}/" in request.url.path for folder in ("media", "static", "_stcore"))
        if request.method != "GET" or is_file or "text/html" not in request.headers.get("accept", ""):
            return await call_next(request)
        key = _key_in(request.cookies)
        if given := request.query_params.get(LINK_PARAMETER):
            if not (key := home.new_key() if given == NEW else home.workspace_for_link(given, key) or ""):
                return PlainTextResponse("This link leads to no workspace here. Use one that camboard printed.", 404)
            # The key leaves the address bar at once, so that it is not sent along with a link to a view.
            response: Response = RedirectResponse(request.url.remove_query_params(LINK_PARAMETER), 303)
        else:
            request.scope["headers"] = [one for one in request.scope["headers"] if one[0] not in _DROPPED_HEADERS]
            page = await call_next(request)
            body = b"".join([chunk async for chunk in page.body_iterator])
            response = Response(body.replace(b"</head>", _SCRIPT + b"</head>", 1), page.status_code)
            response.raw_headers += [one for one in page.raw_headers if one[0] not in (b"content-length", b"etag")]
        response.headers["cache-control"] = "no-store"
        response.set_cookie(_cookie_name(), key, max_age=_COOKIE_SECONDS, httponly=True, samesite="lax")
        return response


def own_workspace() -> Workspace:
    """The workspace for this browser's cookie. A browser that takes no cookies gets a new one every time."""
    workspace = home.workspace_at(_key_in(st.context.cookies))
    workspace.sweep()
    return workspace


def _cookie_name() -> str:
    """A browser gives all the servers on a host the same cookies, so each folder of workspaces has its own name."""
    try:
        return f"{_COOKIE}-{new_id(home.owner_key())}"
    except OSError:
        return _COOKIE


def _key_in(cookies: Mapping[str, str]) -> str:
    """The key in this server's cookie, or else a new one. A cookie with the plain name counts too."""
    if home.is_key(key := cookies.get(_cookie_name())):
        return str(key)
    is_here = home.is_key(key := cookies.get(_COOKIE)) and home.workspace_at(str(key)).folder.exists()
    return str(key) if is_here else home.new_key()


@contextlib.asynccontextmanager
async def printing_links(_: Any) -> AsyncIterator[None]:
    """Prints the links that lead back to the workspaces, as the server starts."""
    start = f"http://127.0.0.1:{st.get_option('server.port')}/?{LINK_PARAMETER}="
    try:
        lines = [
            f"Your work is kept in {home.workspaces_folder()}.",
            "This link opens it in any browser, so do not share it:",
        ]
        lines.append(f"  {start}{home.owner_key()}")
    except OSError as error:
        lines = [f"Nothing can be kept in {home.workspaces_folder()}: {error.strerror}. Set CAMBOARD_HOME."]
    if len(used := home.used_workspaces()) > 1:
        lines.append("Several browsers have work here. Each workspace has a link of its own, the newest first:")
        lines += [
            f"  {start}{one.folder.name}  ({one.state.name}, {one.state.created[:10]}, {size_in_words(one.size())})"
            for one in used[::-1][:_MOST_LINKS]
        ]
        if used[_MOST_LINKS:]:
            lines.append("For an older one, put its folder's name at the end of such a link.")
    print("\n" + "\n".join(f"  {line}" for line in lines), flush=True)
    yield
