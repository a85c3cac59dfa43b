"""The store's list of secrets, with notes on how far each session has been read for them."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from keelmark.masking.spans import VAGUE_KINDS
from keelmark.proof.errors import UnreadableError
from keelmark.store.lock import FileLock
from keelmark.store.small_files import read_checked, write_checked
from keelmark.store.store import Store

SECRETS_CACHE = "secrets.cache"
KEPT_SECRETS = "secrets.kept"  # Not derived: values that are still in some record, but that no rule finds any more.

_SAVING_PATIENCE = 0.5  # Seconds. What is not saved is only worked out again.

Values = dict[bytes, str]  # Each with its kind.


class SessionNotes(NamedTuple):
    """What is known of one session. The rules have read its first `size` records."""

    stamp: str = ""  # Of its live file, just before.
    size: int = 0
    last: int = 0  # A checksum of the last one's header, which tells whether the ledger still has it.
    given: Values = {}  # noqa: RUF012  What the rules found.
    held: frozenset[bytes] = frozenset()  # The store's values that it has, whole or in part.
    holders: frozenset[int] = frozenset()  # The records with anything to hide.
    disguised: frozenset[int] = frozenset()  # The records that must be decoded before they are searched.
    searched: int = 0  # So many records have been searched
    sought: int = 0  # for so many of the store's values.

    def __repr__(self) -> str:
        return f"<notes on {self.size} records>"


def in_hex(values: Values) -> dict[str, str]:
    return {value.hex(): kind for value, kind in values.items()}


def from_hex(values: dict[str, str]) -> Values:
    return {bytes.fromhex(value): kind for value, kind in values.items()}


class SecretsCache:
    """A snapshot of the file. One that is missing or damaged, or was made under other `rules`, counts as empty."""

    def __init__(self, store: Store, rules: str | None) -> None:
        self.values: Values = {}  # In the order in which they became known.
        self.notes: dict[str, SessionNotes] = {}  # By the name of the session's folder.
        self.rules = rules  # With None it takes any file, and is never saved.
        self._store = store
        self._epoch = ""  # Each erasure starts a new one.
        self._changed: set[str] = set()
        with suppress(OSError, ValueError):
            fields = read_checked(store.path / SECRETS_CACHE)
            self._epoch = fields["epoch"]
            if rules in (None, fields["rules"]):
                self._take(fields)

    def _take(self, fields: dict[str, Any]) -> None:
        self.values = from_hex(fields["values"])
        listed = list(self.values)
        for name, row in fields["sessions"].items():
            stamp, size, last, given, held, holders, disguised, searched, sought = row
            values, records = frozenset(listed[number] for number in held), (frozenset(holders), frozenset(disguised))
            self.notes[name] = SessionNotes(stamp, size, last, from_hex(given), values, *records, searched, sought)

    def add(self, values: Values) -> None:
        for value, kind in values.items():
            if self.values.get(value, "password") in VAGUE_KINDS:
                self.values[value] = kind

    def note(self, name: str, notes: SessionNotes | None) -> None:
        """Keep a session's notes. With None the session is forgotten, but not its values."""
        if notes != self.notes.get(name):
            self._changed.add(name)
            if notes:
                self.notes[name] = notes
            else:
                del self.notes[name]

    def save(self) -> None:
        """Add what has changed to the file, which others may have written meanwhile. A failure does no harm."""
        if not self._changed or self.rules is None:
            return
        with suppress(OSError), cache_lock(self._store, _SAVING_PATIENCE):
            present = SecretsCache(self._store, self.rules)
            if present._epoch == self._epoch:  # Or else this may hold what has just been erased.
                present.add(self.values)
                for name, notes in self._renumbered(self._changed, present.values).items():
                    present.note(name, notes)
                present._write(durable=False)
        self._changed.clear()

    def erase(self, values: Collection[bytes]) -> None:
        """Remove values from the disk, so that no earlier snapshot can bring them back. The caller holds the lock."""
        remaining = {value: kind for value, kind in self.values.items() if value not in values}
        for name, notes in self._renumbered(self.notes, remaining).items():
            if notes:
                self.notes[name] = notes._replace(held=frozenset(filter(remaining.__contains__, notes.held)))
        self.values, self._epoch = remaining, os.urandom(8).hex()
        self._write(durable=True)
        for unfinished in self._store.path.glob(".secrets.*.tmp"):
            unfinished.unlink()

    def _renumbered(self, names: Iterable[str], order: Values) -> dict[str, SessionNotes | None]:
        """The notes of these sessions, with `sought` counted in another list of values."""

        @lru_cache(None)
        def sought_in_order(count: int) -> int:
            sought = set(islice(self.values, count))
            return next((number for number, value in enumerate(order) if value not in sought), len(order))

        found = {name: self.notes.get(name) for name in names}
        if all(ours == theirs for ours, theirs in zip(self.values, order)) and len(self.values) <= len(order):
            return found
        return {name: each and each._replace(sought=sought_in_order(each.sought)) for name, each in found.items()}

    def _write(self, *, durable: bool) -> None:
        numbers = {value: number for number, value in enumerate(self.values)}
        sessions = {
            name: (
                each.stamp,
                each.size,
                each.last,
                in_hex(each.given),
                [numbers[value] for value in each.held],
                list(each.holders),
                list(each.disguised),
                each.searched,
                each.sought,
            )
            for name, each in self.notes.items()
        }
        fields = {"rules": self.rules, "epoch": self._epoch, "values": in_hex(self.values), "sessions": sessions}
        write_checked(self._store.path / SECRETS_CACHE, fields, durable=durable)


def read_kept(folder: Path) -> Values:
    path = folder / KEPT_SECRETS
    try:
        return from_hex(read_checked(path))
    except FileNotFoundError:
        return {}
    except ValueError:
        raise UnreadableError(
            f"{path} is damaged. It lists secrets that no rule can find since an erasure. "
            "Restore it, or delete it and hide them with `keelmark erase --value`"
        ) from None


def write_kept(folder: Path, values: Values) -> None:
    if values:
        write_checked(folder / KEPT_SECRETS, in_hex(values))
    else:
        (folder / KEPT_SECRETS).unlink(missing_ok=True)


def cache_lock(store: Store, patience: float) -> FileLock:
    return FileLock(str(store.path / "secrets.lock"), patience)
