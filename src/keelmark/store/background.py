"""Starts the work that follows each new head, such as anchoring, in a detached process.

A job runs for a store only if the user's config has a table of that name for it. At most one process
runs per store and job. It goes round again if a head arrived meanwhile, and stays to retry a failure.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from keelmark.proof.errors import KeelmarkError, explain
from keelmark.store.checked_json import read_checked, write_checked
from keelmark.store.detach import spawn_detached
from keelmark.store.layout import make_folders
from keelmark.store.lock import FileLock
from keelmark.store.store import Store
from keelmark.store.user_config import read_settings

# The name of a table in the config, and the module to run with the store's path. That module calls `run_job`.
JOBS = {"anchor": "keelmark.anchor.background", "push": "keelmark.team.push.run"}

FIRST_RETRY, LONGEST_RETRY = 2.0, 300.0  # Seconds.
GIVE_UP_AFTER = 86400.0  # Seconds without a new head. The next head starts the job again.


def job_file(store: Store, name: str) -> Path:
    return store.path / "jobs" / name


def start_jobs(store: Store) -> None:
    """Never raises, and never waits for the work."""
    try:
        for job in JOBS.keys() & read_settings(store).keys():
            make_folders(str(job_file(store, job).parent))
            job_file(store, f"{job}.wanted").touch()
            with suppress(TimeoutError):  # A process that is already running will see the mark.
                with _running(store, job):
                    pass
                if not spawn_detached(JOBS[job], str(store.path)):
                    raise KeelmarkError(f"this program has no Python to run it with; run `keelmark {job}`")
    except (KeelmarkError, OSError) as error:
        store.note_error(f"the background work on a new head was not started: {explain(error)}")


def _running(store: Store, job: str) -> FileLock:
    return FileLock(str(job_file(store, f"{job}.lock")), 0.002)


def run_job(store: Store, job: str, work: Callable[[Store], float | None]) -> None:
    """The detached process. `work` returns the seconds after which to run it again, or None if it is done."""
    os.nice(10)
    wanted = job_file(store, f"{job}.wanted")
    try:
        while wanted.exists():  # Looked at again once the lock is free, or a head just then would be missed.
            try:
                with _running(store, job):
                    _work_until_done(store, job, work)
            except TimeoutError:
                return
    except Exception as error:
        store.note_error(f"the background job '{job}' stopped: {explain(error)}")


def _work_until_done(store: Store, job: str, work: Callable[[Store], float | None]) -> None:
    wanted, give_up = job_file(store, f"{job}.wanted"), time.time() + GIVE_UP_AFTER
    while True:
        wanted.unlink(missing_ok=True)
        delay = work(store) if job in read_settings(store) else None
        if delay is None or time.time() > give_up:
            return
        due = time.time() + delay
        while time.time() < due and not wanted.exists():
            time.sleep(0.5)
            if not store.exists() or job not in read_settings(store):
                return
        if wanted.exists():
            give_up = time.time() + GIVE_UP_AFTER


class Backoff:
    """Remembers, across processes, which of a job's destinations are failing and when to try each again."""

    def __init__(self, store: Store, job: str) -> None:
        self._path = job_file(store, f"{job}.failures")
        self._failures: dict[str, dict[str, Any]] = {}
        with suppress(FileNotFoundError, ValueError):
            self._failures = read_checked(self._path)

    def error(self, destination: str) -> str:
        return str(self._failures.get(destination, {}).get("error", ""))

    def wait(self, destination: str) -> float:
        """Seconds until it may be tried again."""
        left: float = self._failures.get(destination, {}).get("retry", 0) - time.time()
        return left if 0 < left <= LONGEST_RETRY else 0  # Longer means that the clock was put back.

    def record(self, destination: str, error: str) -> None:
        """An empty `error` is a success."""
        before = self._failures.pop(destination, None)
        if error:
            delay = min(before["delay"] * 2, LONGEST_RETRY) if before else FIRST_RETRY
            self._failures[destination] = {"error": error, "delay": delay, "retry": time.time() + delay}
        if error or before:
            make_folders(str(self._path.parent))
            write_checked(self._path, self._failures, durable=False)
