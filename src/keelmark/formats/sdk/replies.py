"""Reads the body of a model's reply by what it holds, since servers and proxies mislabel it."""

from __future__ import annotations

import re
from typing import NamedTuple

from keelmark.events.event import Json
from keelmark.formats.sdk.messages import stop_reason
from keelmark.formats.sdk.streams import join_stream
from keelmark.proof.record import Record

UNREADABLE_REPLY = (
    "A model's reply is in a form that keelmark cannot decode, so it cannot be shown or checked for secrets."
)

_REPLY_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_REPLY_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*(?:"|\Z)')
_REPLY_NEXT_OBJECT = re.compile(rb'\}\s*\{\s*"\w+"\s*:')


class ModelReply(NamedTuple):
    body: Json  # As the call returns it without streaming.
    whole: bool
    streamed: bool = False


def read_reply(record: Record) -> ModelReply | None:
    """None if the reply's text cannot be put together, so that a secret in it could not be found."""
    meta, value = record.meta, record.json()
    if value is None and (payload := record.payload()).strip():
        if joined := join_stream(payload):
            body, ended = joined
            return ModelReply(
                body, ended or bool(stop_reason(body) and not meta.get("cut") and "error" not in meta), True
            )
        status = meta.get("status")
        is_error_page = isinstance(status, int) and status >= 300
        is_one_object = _REPLY_JSON_START.match(payload) and not _REPLY_NEXT_OBJECT.search(payload)  # Cut, or vast.
        if _REPLY_BINARY.search(payload) or not (is_error_page or is_one_object):
            return None
    whole = not meta.get("cut") and not (meta.get("stream") and value is None)
    return ModelReply(value if isinstance(value, dict) else {}, whole)


def is_unreadable_reply(record: Record) -> bool:
    """Whether this is a model's reply that cannot be scanned for secrets, and so must not leave by default."""
    if record.kind != "llm.response" or record.source != "sdk" or record.withheld:
        return False
    record.parse_body()
    return read_reply(record) is None
