"""Holds events beside a ledger that cannot take them now, until the next writer can."""

import posix
import time

from keelmark.proof.line import MAX_PAYLOAD_BYTES, build_header, format_time, has_body
from keelmark.store.append import Appender, Entry
from keelmark.store.layout import LIVE_FILE, SPOOL_PREFIX, write_file

_TIME_DIGITS = 20


def spool(appender: Appender, entry: Entry) -> None:
    """If even that fails, leave a mark of the loss."""
    try:
        write_spooled(appender, entry)
    except OSError:
        try:
            mark_loss(appender)
        except OSError:
            _tear_ledger(appender)


def _tear_ledger(appender: Appender) -> None:
    """With no inode left either: a hole at the ledger's end needs none, and the next writer makes it a gap."""
    with appender.locked(), open(f"{appender.folder}/{LIVE_FILE}", "r+b") as live:
        live.truncate(live.seek(0, 2) + 1)


def write_spooled(appender: Appender, entry: Entry, *, durable: bool = True) -> None:
    stamp, _, body = entry
    write_file(_new_path(appender), stamp + b"\n" + body, durable=durable)


def mark_loss(appender: Appender) -> str:
    """Leave an empty file, which needs no space, to become a gap record. Returns its path."""
    path = _new_path(appender)
    posix.close(posix.open(path, posix.O_WRONLY | posix.O_CREAT, 0o600))
    return path


def _new_path(appender: Appender) -> str:
    return f"{appender.folder}/{SPOOL_PREFIX}{time.time_ns():0{_TIME_DIGITS}}-{posix.urandom(4).hex()}"


def take_in(appender: Appender, file: int, names: list[str]) -> None:
    """Under the ledger's lock: append each spooled event exactly once, oldest first."""
    from contextlib import suppress

    for name in names:
        path = f"{appender.folder}/{name}"
        # A writer takes back its mark of a loss, without the lock, once it has recorded the gap itself.
        with suppress(FileNotFoundError, IsADirectoryError), open(path, "rb") as spooled:
            content = spooled.read()
            stamp, _, body = content.partition(b"\n")
            entry = appender.entry_of(stamp, body)
            if not _is_record(entry):
                appender.write(file, [appender.gap("lost_event", content[:MAX_PAYLOAD_BYTES], _time_in(name))])
            elif not has_body(appender.last_opening, body):  # Else a writer died just before the unlink.
                appender.write(file, [entry])
            posix.fsync(file)
            posix.unlink(path)


def _is_record(entry: Entry) -> bool:
    """A power cut can leave a file cut short. Linked on as it is, it would read as tampering."""
    from keelmark.proof.errors import KeelmarkError
    from keelmark.proof.record import Record

    stamp, digest, body = entry
    try:
        record = Record(build_header(0, stamp, digest, digest) + body + b"\n", 0)
        record.parse_body()
    except KeelmarkError:
        return False
    return b"\n" not in body and not record.withheld and record.copy_of is None


def _time_in(name: str) -> str:
    digits = name.split("-")[1]
    return format_time(int(digits)) if digits.isdecimal() and len(digits) == _TIME_DIGITS else ""
