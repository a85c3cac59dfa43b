"""Builds and inspects small ledgers."""

import json

from keelmark.proof.line import encode_payload
from keelmark.proof.record import Record
from keelmark.store.check import StoreCheck
from keelmark.verify.user_trust import load_trust


def append(session, *payloads, source="test", kind="note"):
    appender = session.appender(source)
    encoded = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in payloads]
    return appender.append([appender.entry(kind, encode_payload(each)[0]) for each in encoded], durable=False)


def records(session):
    found = [Record(line, seq) for seq, line in enumerate(session.lines())]
    for record in found:
        record.parse_body()
    return found


def check(session):
    """The result of `keelmark verify SESSION`."""
    return StoreCheck(session.store, load_trust()).check(session)


def gap_kinds(result):
    return sorted(gap.kind for gap in result.gaps)
