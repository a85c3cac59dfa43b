"""The answers that span sessions."""

from __future__ import annotations

from starlette.requests import Request

from keelmark.catalogue.catalogue import ORDERS, RISK_LEVELS, Filter
from keelmark.events.event import Json
from keelmark.web.backend import Backend, Listing
from keelmark.web.responses import number_of, text_of

MAX_PAGE = 500
MAX_HITS = 100


def about(backend: Backend, request: Request) -> Json:
    return backend.about()


def sessions(backend: Backend, request: Request) -> Json:
    where = Filter(
        source=text_of(request, "source"),
        text=text_of(request, "text"),
        risk=text_of(request, "risk", RISK_LEVELS),
        integrity=text_of(request, "integrity", ("intact", "damaged")),
        since=text_of(request, "since"),
        until=text_of(request, "until"),
    )
    order, descending = text_of(request, "order", ORDERS) or "active", not text_of(request, "ascending")
    offset, limit = number_of(request, "start"), number_of(request, "count", 50, MAX_PAGE) or 1
    page = backend.sessions(Listing(where, order, descending, offset, limit, not text_of(request, "cached")))
    return {"sessions": page.sessions, "total": page.total, "sources": page.sources}


def search(backend: Backend, request: Request) -> Json:
    found = backend.search(text_of(request, "text"), MAX_HITS)
    return {
        "hits": [hit._asdict() for hit in found.hits],
        "more": found.has_more,
        "unread": backend.unread(found)._asdict(),
    }


def incidents(backend: Backend, request: Request) -> Json:
    return _page(backend.incidents(), request) | {"unread": backend.unread()._asdict()}


def anomalies(backend: Backend, request: Request) -> Json:
    return _page(backend.anomalies(), request) | {"unread": backend.unread()._asdict()}


def _page(items: list[Json], request: Request) -> Json:
    start = number_of(request, "start")
    return {"items": items[start : start + number_of(request, "count", 50, MAX_PAGE)], "total": len(items)}
