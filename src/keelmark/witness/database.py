"""The witness's three tables, in SQLite or PostgreSQL. A transaction that has returned is durable."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from keelmark.proof.errors import KeelmarkError

LOCK_PATIENCE = 30  # Seconds.
_WRITER_LOCK = 0x6B6D7769  # Any number that no other user of the PostgreSQL database locks.

# `hashes` is the entry's leaf hash, then the root of each subtree that it completes.
_TABLES = (
    "witness_head (id INTEGER PRIMARY KEY, vkey TEXT NOT NULL, size BIGINT NOT NULL, peaks BYTEA NOT NULL,"
    " note BYTEA NOT NULL)",
    "witness_logs (origin_hash TEXT PRIMARY KEY, vkey TEXT NOT NULL, size BIGINT NOT NULL, root BYTEA NOT NULL,"
    " note BYTEA NOT NULL)",
    "witness_entries (position BIGINT PRIMARY KEY, entry BYTEA NOT NULL, hashes BYTEA NOT NULL)",
)


class DatabaseError(KeelmarkError):
    """The database could not be reached or written. Nothing was cosigned."""


class Database:
    """One connection, for one thread at a time. It is opened again after a failure."""

    def __init__(self, location: Path | str) -> None:
        """A path is an SQLite file, and a string a PostgreSQL URL."""
        self._location = location
        self.is_postgres = isinstance(location, str)
        self._connection: Any = None
        self._turn = threading.RLock()
        self._errors: type[Exception] = _psycopg(location).Error if isinstance(location, str) else sqlite3.Error

    def _connect(self) -> Any:
        if isinstance(self._location, str):
            url = self._location.replace("postgresql+psycopg:", "postgresql:", 1)
            try:
                connection = _psycopg(url).connect(url, autocommit=True, connect_timeout=10)
            except _psycopg(url).ProgrammingError:  # Its message may quote the password.
                raise KeelmarkError("the database URL is malformed; percent-encode any sign in the password") from None
            connection.execute(f"SET lock_timeout = '{LOCK_PATIENCE}s'")
            connection.execute("SET default_transaction_isolation = 'read committed'")
            if connection.execute("SHOW synchronous_commit").fetchone()[0] == "off":
                connection.execute("SET synchronous_commit = on")
            return connection
        connection = sqlite3.connect(
            self._location, timeout=LOCK_PATIENCE, isolation_level=None, check_same_thread=False
        )
        # The checkpoint syncs a commit that a killed process wrote but did not sync, before any of it is served.
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON", "wal_checkpoint"):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        with self._turn:
            try:
                self._connection = self._connection or self._connect()
                yield self._connection.cursor()
            except self._errors as error:
                self.close()
                raise DatabaseError(f"the witness's database failed: {' '.join(str(error).split())}") from None

    def _dialect(self, statement: str) -> str:
        return statement.replace("?", "%s") if self.is_postgres else statement

    def query(self, statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._cursor() as cursor:
            cursor.execute(self._dialect(statement), values)
            return list(cursor.fetchall()) if cursor.description else []

    def write_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._cursor() as cursor:
            cursor.executemany(self._dialect(statement), rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Excludes every other writer, in any process, from its first read to its commit."""
        with self._cursor() as cursor:
            cursor.execute(
                f"BEGIN; SELECT pg_advisory_xact_lock({_WRITER_LOCK})" if self.is_postgres else "BEGIN IMMEDIATE"
            )
            try:
                yield
            except BaseException:
                self.close()  # Rolls back.
                raise
            cursor.execute("COMMIT")

    def create_tables(self) -> None:
        with self.transaction():
            for table in _TABLES:
                self.query(
                    f"CREATE TABLE IF NOT EXISTS {table if self.is_postgres else table.replace('BYTEA', 'BLOB')}"
                )

    def close(self) -> None:
        with self._turn, suppress(self._errors):
            connection, self._connection = self._connection, None
            if connection:
                connection.close()


def _psycopg(url: str) -> Any:
    if not url.startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
        raise KeelmarkError("the database URL must start with postgresql://; leave it out to use SQLite")
    try:
        import psycopg
    except ImportError:
        raise KeelmarkError("PostgreSQL needs the `team` extra: pip install 'keelmark[team]'") from None
    return psycopg


_BYTES = 8


class HighWater:
    """Remembers, outside the database, how long the witness's own log has been, so that a rollback shows.

    It is written after each commit and never synced, so it can be behind the database but not ahead.
    """

    def __init__(self, path: Path) -> None:
        path.touch(0o600)
        self._file = path.open("r+b", buffering=0)

    def check(self, size: int) -> None:
        """Call this in the transaction that read `size`, so that no other process commits in between."""
        reached = int.from_bytes(os.pread(self._file.fileno(), _BYTES, 0), "big")
        if size < reached:
            raise DatabaseError(
                f"the witness has logged {reached:,} cosignatures, but its database holds only {size:,}. A witness "
                "that forgot what it signed could cosign a fork. Restore the newest state, or start anew in an "
                "empty folder"
            )

    def note(self, size: int) -> None:
        with suppress(OSError):  # The cosignatures are durable already.
            os.pwrite(self._file.fileno(), size.to_bytes(_BYTES, "big"), 0)

    def close(self) -> None:
        self._file.close()
