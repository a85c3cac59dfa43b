"""The routes by which a browser signs in and out."""

from __future__ import annotations

import json
import secrets
from html import escape
from pathlib import Path
from string import Template
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from keelmark.catalogue.tables import storable
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.decisions import ITSELF
from keelmark.team.archive.tables import Person
from keelmark.team.roles import READ
from keelmark.team.server.access import COOKIE, SIGN_IN_PATH, SIGN_IN_SECONDS, Caller, Gate
from keelmark.team.server.oidc import Provider
from keelmark.web.backend import Refusal

_ATTEMPT_COOKIE = "keelmark_attempt"
_ATTEMPT_SECONDS = 600


class SignInRoutes:
    def __init__(self, archive: Archive, gate: Gate, url: str) -> None:
        self._archive, self._gate, self._is_https = archive, gate, url.startswith("https:")
        self._page = Template(Path(__file__).with_name("sign_in.html").read_text("utf-8"))
        self._provider = None
        if archive.settings.oidc_issuer:
            self._provider = Provider(archive.settings, url)
        roles = archive.settings.roles if self._provider else {}
        if json.loads(archive.setting("groups") or "{}") != roles:
            archive.record(ITSELF, "groups", roles=roles)

    def page(self, request: Request, refusal: Refusal | None = None) -> Response:
        shown = {"if_problem": refusal, "if_provider": self._provider, "if_no_provider": not self._provider}
        hidden = {name: "" if is_shown else "hidden" for name, is_shown in shown.items()}
        html = self._page.substitute(hidden, problem=escape(storable(str(refusal or ""))))
        return HTMLResponse(html, refusal.status if refusal else 200)

    def with_token(self, request: Request) -> Response:
        try:
            if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
                raise Refusal(403, "another site sent that form")
            form = parse_qs(request.state.body.decode(errors="replace"))
            return self._enter(request, self._gate.holder_of(form.get("token", [""])[0]))
        except Refusal as refusal:
            return self.page(request, refusal)

    def start(self, request: Request) -> Response:
        seed = secrets.token_urlsafe(32)
        try:
            if self._provider is None:
                raise Refusal(404, "this archive has no single sign-on")
            response = RedirectResponse(self._provider.start(seed), 303)
        except Refusal as refusal:
            return self.page(request, refusal)
        return self._with_cookie(request, response, _ATTEMPT_COOKIE, seed, _ATTEMPT_SECONDS)

    def finish(self, request: Request) -> Response:
        try:
            if self._provider is None:
                raise Refusal(404, "this archive has no single sign-on")
            subject, name, role = self._provider.finish(request.cookies.get(_ATTEMPT_COOKIE, ""), request.query_params)
            with self._archive.database.open() as db:
                known = db.get(Person, subject)
            if known is None or (known.name, known.role) != (name, role):
                change = {"subject": subject, "name": name, "role": role, "was": known.role if known else ""}
                self._archive.record("the identity provider", "role", **change)
            response = self._enter(request, Caller(name, role, name), subject)
        except Refusal as refusal:
            response = self.page(request, refusal)
        return self._with_cookie(request, response, _ATTEMPT_COOKIE, "", 0)

    def _enter(self, request: Request, caller: Caller, subject: str = "") -> Response:
        if not caller.may(READ):
            self._gate.note(caller, "denied", path=request.scope["path"])
            raise Refusal(403, f"{caller.name} has no role that may read this archive; ask its admin")
        cookie = self._gate.sign_in(caller, subject)
        return self._with_cookie(request, RedirectResponse("/", 303), COOKIE, cookie, SIGN_IN_SECONDS)

    def leave(self, request: Request) -> Response:
        if "x-keelmark" not in request.headers:
            raise Refusal(403, "signing out must have the header X-Keelmark")
        self._gate.sign_out(request)
        return self._with_cookie(request, RedirectResponse(SIGN_IN_PATH, 303), COOKIE, "", 0)

    def _with_cookie(self, request: Request, response: Response, name: str, value: str, seconds: int) -> Response:
        is_secure = self._is_https or request.scope.get("scheme") == "https"
        response.set_cookie(name, value, seconds, secure=is_secure, httponly=True, samesite="lax")
        return response
