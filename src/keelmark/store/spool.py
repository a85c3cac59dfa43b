"""Holds events beside a ledger that cannot take them now, until the next writer can."""

import posix
import time

from keelmark.proof.line import format_time
from keelmark.store.append import Appender, Entry
from keelmark.store.layout import SPOOL_PREFIX, write_file

_SALT_END = len(',"salt":"') + 32


def spool(appender: Appender, entry: Entry) -> None:
    """If even that fails, leave an empty file, which needs no space, to become a gap record."""
    stamp, _, body = entry
    try:
        write_file(spool_path(appender), stamp + b"\n" + body)
    except OSError:
        mark_loss(appender)


def spool_path(appender: Appender) -> str:
    return f"{appender.folder}/{SPOOL_PREFIX}{time.time_ns():020}-{posix.urandom(4).hex()}"


def mark_loss(appender: Appender) -> str:
    path = spool_path(appender)
    posix.close(posix.open(path, posix.O_WRONLY | posix.O_CREAT, 0o600))
    return path


def take_in(appender: Appender, file: int, names: list[str]) -> None:
    """Under the ledger's lock: append each spooled event exactly once, oldest first."""
    for name in names:
        path = f"{appender.folder}/{name}"
        with open(path, "rb") as spooled:
            stamp, _, body = spooled.read().partition(b"\n")
        if not body.startswith(b',"salt":"') or b"\n" in body:
            digits = name.split("-")[1]
            when = format_time(int(digits)) if digits.isdigit() else ""
            appender.write(file, [appender.gap("lost_event", stamp + body, when)])
        elif body[:_SALT_END] not in appender.last_opening:  # Else a writer died just before the unlink.
            appender.write(file, [appender.entry_of(stamp, body)])
        posix.fsync(file)
        posix.unlink(path)
