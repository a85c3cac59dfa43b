"""The changes that an admin can make over HTTP. Each takes its fields from a JSON body, or from the query."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from starlette.requests import Request

from keelmark.proof.seqs import Seqs
from keelmark.sources.events import Json
from keelmark.store.erasure.plan import Request as ErasureRequest
from keelmark.store.erasure.policy import parse_period
from keelmark.team.archive import erasure, holds, overview, reassigning, tokens
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.listing import find_session
from keelmark.web.backend import Refusal


class Order:
    """One admin's request. Each public method is a route, and refuses a field that it does not know."""

    def __init__(self, archive: Archive, by: str, request: Request) -> None:
        self._archive, self._by = archive, by
        try:
            self._fields: dict[str, Any] = {**request.query_params, **json.loads(request.state.body or "{}")}
        except (ValueError, TypeError, RecursionError):
            raise Refusal(400, "the body must be a JSON object") from None

    def _take(self, **defaults: Any) -> list[Any]:
        """A default of `str` means that the field must be there."""
        for name in self._fields.keys() - defaults.keys():
            raise Refusal(400, f"there is no field {name[:50]!r} here; there are {', '.join(defaults)}")
        for name, default in defaults.items():
            kind, value = str if default is str else type(default), self._fields.get(name, default)
            if type(value) is not kind or (kind is list and not all(type(each) is str for each in value)):
                raise Refusal(400, f"the field {name} must be {_KINDS[kind]}")
        return [self._fields.get(name, default) for name, default in defaults.items()]

    def _key_of(self, name: str) -> str:
        with self._archive.database.open() as db:
            return find_session(db, None, name).key

    def create_token(self) -> Json:
        return {"token": tokens.create_token(self._archive, self._by, *self._take(role=str, owner="", label=""))}

    def revoke_token(self) -> Json:
        return {"revoked": tokens.revoke_token(self._archive, self._by, *self._take(id=str)).id}

    def bind_machine(self) -> Json:
        return {"bound": tokens.bind_machine(self._archive, self._by, *self._take(machine=str, token=str)).id}

    def change_owner(self) -> Json:
        chosen = self._take(owner=str, session="", machine="", **{"from": ""}, dry_run=False)
        return reassigning.reassign(self._archive, self._by, *chosen)

    def sign_out_person(self) -> Json:
        (subject,) = self._take(subject=str)
        overview.sign_out_person(self._archive, self._by, subject)
        return {"signed_out": subject}

    def dismiss_alert(self) -> Json:
        (alert,) = self._take(id=str)
        overview.dismiss_alert(self._archive, self._by, alert)
        return {"dismissed": alert}

    def hold(self) -> Json:
        name, everything, reason, release = self._take(session="", all=False, reason="", release=False)
        if bool(name) == everything:
            raise Refusal(400, "name one session, or set all")
        holds.set_hold(self._archive, self._by, self._key_of(name) if name else None, reason, release=release)
        return {"holds": list(holds.load_policy(self._archive).holds.values())}

    def retain(self) -> Json:
        minimum, maximum = map(parse_period, self._take(minimum=str, maximum=str))
        holds.set_retention(self._archive, self._by, minimum, maximum)
        expired = erasure.expire(self._archive, maximum)
        return {"minimum": minimum, "maximum": maximum, "expired": [each._asdict() for each in expired]}

    def erase(self) -> Json:
        name, only, values, dry_run = self._take(session=str, only="", values=[], dry_run=False)
        try:
            request = ErasureRequest(Seqs.parse(only) if "only" in self._fields else None, values)
        except ValueError as error:
            raise Refusal(400, str(error)) from None
        if "values" in self._fields and not values:
            raise Refusal(400, "values is empty; leave it out to erase the whole session")
        outcomes = erasure.erase(self._archive, self._by, [self._key_of(name)], request, dry_run=dry_run)
        for outcome in outcomes:
            if outcome.problem:
                raise Refusal(409, f"not erased: {outcome.problem}")
        return {"dry_run": dry_run, "records": sum(each.records for each in outcomes), "notice": erasure.BEYOND_REACH}


_KINDS = {str: "text", bool: "true or false", list: "a list of texts"}

ORDERS: dict[str, Callable[[Order], Json]] = {
    "/api/tokens/create": Order.create_token,
    "/api/tokens/revoke": Order.revoke_token,
    "/api/machines/bind": Order.bind_machine,
    "/api/sessions/owner": Order.change_owner,
    "/api/people/sign-out": Order.sign_out_person,
    "/api/alerts/dismiss": Order.dismiss_alert,
    "/api/hold": Order.hold,
    "/api/retain": Order.retain,
    "/api/erase": Order.erase,
}
