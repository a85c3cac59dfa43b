"""Turns a session that was captured live into a fixture of its source (docs/adding-a-source.md)."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from keelmark.capture.conformance.fixture import EXPECTED, LEDGER, sessions_in
from keelmark.capture.conformance.suite import fixtures_of
from keelmark.masking.masker import Masker
from keelmark.proof.errors import KeelmarkError, explain
from keelmark.proof.line import encode_payload
from keelmark.proof.record import Record
from keelmark.store.heads import add_head
from keelmark.store.store import Session, Store


def copy_impersonally(session: Session, copy: Session) -> None:
    """The user's home folder gives way to a made-up one. A session that holds a secret is refused."""
    appender, masker, entries = copy.appender(""), Masker(), []
    for position, line in enumerate(session.lines()):
        record = Record(line, position)
        record.parse_body()
        payload = record.payload().removesuffix(b"\n") if record.meta.get("newline") else record.payload()
        text = payload.decode(errors="replace")
        if record.withheld or record.copy_of is not None or masker.text(text) != text:
            raise KeelmarkError(f"record {position} holds a secret or was withheld; capture a run with dummy keys")
        member, _ = encode_payload(payload.replace(bytes(Path.home()), b"/home/dev"))
        meta = json.dumps(record.meta, separators=(",", ":")).encode() if record.meta else b""
        appender.source = record.source
        entries.append(appender.entry(record.kind, member, meta, record.time))
    appender.append(entries, durable=False)
    add_head(copy)


def make_fixture(session: Session, case: str, scratch: Store) -> Path:
    if not session.size():
        raise KeelmarkError(f"{session.store.path} has no session {session.id}; `keelmark list --json` shows the ids")
    scratch.create()
    copy = scratch.session(session.id)
    copy_impersonally(session, copy)
    [outcome] = sessions_in(scratch)
    expected = {
        "session": session.id,
        "calls": [call.data["tool"] for call in outcome.of_kind("tool.call")],
        "gaps": sorted(gap.kind for gap in outcome.result.gaps),
        "grade": outcome.result.grade,
    }
    folder = fixtures_of(str(outcome.result.source)) / case
    folder.mkdir(parents=True)
    (folder / LEDGER).write_bytes(b"".join(copy.lines()))
    (folder / EXPECTED).write_text(json.dumps(expected) + "\n")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("session", help="the session's whole id")
    parser.add_argument("case", help="the name of the new fixture")
    parser.add_argument("--store", help="the store that holds the session")
    given = parser.parse_args()
    try:
        with TemporaryDirectory() as scratch:
            session = Store(given.store).session(given.session)
            folder = make_fixture(session, given.case, Store(scratch, trust_new_keys=False))
    except (KeelmarkError, OSError) as error:
        sys.exit(f"Error: {explain(error)}")
    sys.stdout.write(f"Wrote {folder}. Read both files before you commit them.\n")


if __name__ == "__main__":
    main()
