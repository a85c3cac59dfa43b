"""The replay UI's routes. Each one asks the host to admit the request before it touches any data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Lifespan, Scope

from keelmark.proof.errors import KeelmarkError, TamperedError, explain
from keelmark.web import store_routes
from keelmark.web.backend import Action, Host, Refusal
from keelmark.web.download import bundle
from keelmark.web.responses import json_response, text_of, with_security_headers
from keelmark.web.session_routes import SessionRoutes
from keelmark.web.watching import Watches

STATIC = Path(__file__).with_name("static")

_SESSION_ROUTES = ("state", "rows", "locate", "event", "why", "find", "record", "graph")
ACTIONS: dict[str, Action] = {
    "/": "enter",
    "/api/about": "enter",
    "/api/sessions": "list",
    "/api/search": "search",
    "/api/incidents": "incidents",
    "/api/anomalies": "anomalies",
    **{f"/api/session/{name}": "view" for name in _SESSION_ROUTES},
    "/api/session/bundle": "export",
}


def create_app(host: Host, routes: Sequence[BaseRoute] = (), lifespan: Lifespan[Any] | None = None) -> Starlette:
    """The host's own `routes` are matched first, and must admit their requests themselves."""
    watches = Watches()

    def endpoint(path: str, action: Action) -> Callable[[Request], Response]:
        name = path.rpartition("/")[2]

        def answer(request: Request) -> Response:
            key = text_of(request, "key") if action in ("view", "export") else None
            backend = host.admit(request, action, key)
            if path == "/":
                return FileResponse(STATIC / "index.html")
            if key is None:
                return json_response(getattr(store_routes, name)(backend, request))
            recording = backend.open(key)
            if action == "export":
                return bundle(recording, request)
            return json_response(getattr(SessionRoutes(recording, watches.of(recording), request), name)())

        return answer

    app = Starlette(
        routes=[
            *routes,
            *(Route(path, endpoint(path, action)) for path, action in ACTIONS.items()),
            Mount("/static", _Revalidated(directory=STATIC)),
        ],
        middleware=[Middleware(with_security_headers)],
        exception_handlers={KeelmarkError: _refuse, OSError: _refuse},
        lifespan=lifespan,
    )
    app.router.redirect_slashes = False  # It would repeat the Host and the query of someone not yet admitted.
    return app


class _Revalidated(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"
        return response


def _refuse(request: Request, error: Exception) -> Response:
    status = 409 if isinstance(error, TamperedError) else 500 if isinstance(error, OSError) else 400
    status, sign_in = (error.status, error.sign_in) if isinstance(error, Refusal) else (status, None)
    if request.scope["path"] != "/":  # Not `request.url`, which fails on a query that is not UTF-8.
        return json_response({"error": explain(error), "sign_in": sign_in}, status)
    if sign_in:
        return RedirectResponse(sign_in, 303)
    page = (STATIC / "refused.html").read_text("utf-8").replace("{reason}", escape(explain(error)))
    return HTMLResponse(page, status)
