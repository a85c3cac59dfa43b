"""Brings a session up to date: copies its transcript, compresses its ledger, and signs a head.

A hook starts this in a detached process when a turn or a session ends.
"""

from __future__ import annotations

import sys
from pathlib import Path

from keelmark.capture.agents import AGENTS
from keelmark.capture.transcripts.copier import Copier
from keelmark.proof.errors import KeelmarkError, UnreadableError
from keelmark.proof.record import Record
from keelmark.sources.bookkeeping import OWN_SOURCE
from keelmark.store.failures import describe
from keelmark.store.heads import add_head
from keelmark.store.layout import LIVE_FILE, note_error
from keelmark.store.segments import last_line, rotate
from keelmark.store.store import Session, Store


def source_of(session: Session) -> str:
    """The source that writes the session, or nothing if the ledger cannot say."""
    try:
        source = Record(last_line(session.folder), 0).source
        return Record(next(session.lines()), 0).source if source == OWN_SOURCE else source
    except (KeelmarkError, OSError):
        return ""


def catch_up(session: Session, *, thorough: bool = True) -> int:
    """All but the signing. Returns the number of transcript bytes copied.

    Unless `thorough`, a transcript that grew is checked for rewriting only near its former end.
    """
    appender, copied = session.appender(OWN_SOURCE), 0
    with session.work_lock():
        if session.spooled():
            appender.append([])
        if agent := AGENTS.get(source_of(session)):
            copied = Copier(session, agent).follow(thorough=thorough)
        if (session.folder / LIVE_FILE).exists():
            rotate(appender)
    return copied


def settle(session: Session, *, thorough: bool = True) -> None:
    try:
        catch_up(session, thorough=thorough)
    except (UnreadableError, OSError):
        add_head(session)  # A transcript that cannot be read must not leave the hooks unsigned.
        raise
    add_head(session)


def main(store_path: str, folder: str, reason: str) -> None:
    from keelmark.store.erasure.expiry import enforce  # The commands that import this module do without it.

    try:
        settle(Store(store_path).session_at(Path(folder)), thorough=reason == "SessionEnd")
        enforce(Store(store_path), in_background=True)
    except Exception as error:
        note_error(store_path, f"session {Path(folder).name} was not brought up to date: {describe(error)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
