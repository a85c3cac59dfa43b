"""Asks an RFC 3161 authority for a timestamp."""

from __future__ import annotations

import os
import time
from hashlib import sha256

from keelmark.anchor.services import Service
from keelmark.anchor.transport import QUERY_END, QUERY_NONCE, QUERY_START, TIMESTAMP_QUERY, Transport
from keelmark.proof.errors import TamperedError
from keelmark.proof.rfc3161 import Timestamp
from keelmark.verify.anchors import utc_text

PLAUSIBLE_SECONDS = 7 * 86400  # Generous, since it may be our own clock that is wrong.


def check_plausible(seconds: float) -> None:
    if abs(seconds - time.time()) > PLAUSIBLE_SECONDS:
        stated = utc_text(seconds) if 0 <= seconds < 1 << 37 else "out of range"
        raise TamperedError(f"the time that it signed, {stated}, is over a week from this machine's clock")


def request_timestamp(transport: Transport, service: Service, message: bytes) -> bytes:
    """Returns the response, once it is known to be fresh and for `message`. The caller checks who signed it."""
    nonce = b"\1" + os.urandom(7)  # The first byte keeps the integer positive and eight bytes long.
    query = QUERY_START + sha256(message).digest() + QUERY_NONCE + nonce + QUERY_END
    reply = transport.post(service.url, TIMESTAMP_QUERY, query)
    if reply.status not in (200, 201):  # Sigstore's server answered 201 before its version 2.
        raise reply.unexpected()
    try:
        token = Timestamp(reply.body)
    except TamperedError as error:
        raise TamperedError(f"its answer is not a timestamp: {error}") from None
    token.check_imprint(message)
    if token.nonce != int.from_bytes(nonce, "big"):
        raise TamperedError("its answer lacks the nonce that was sent, so it may be a replay")
    check_plausible(token.time)
    return reply.body
