"""What one run of `sync` or `import` did to each session, and the signing that ends it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from keelmark.proof.errors import explain
from keelmark.store.heads import add_heads
from keelmark.store.store import Session, Store

MIN_ROTATED_BYTES = 64 << 10  # Compressing a smaller live file costs more in disk syncs than it saves in space.


class IntakeReport:
    """Its attributes are what `--json` prints."""

    def __init__(self) -> None:
        self.new: list[str] = []
        self.updated: list[str] = []
        self.unchanged = 0
        self.skipped: list[str] = []  # Files that were come across, and are in no known format.
        self.warnings: list[str] = []
        self.errors: list[str] = []

    def to_json(self) -> dict[str, Any]:
        return vars(self)


class Tally:
    def __init__(self, store: Store, report: IntakeReport) -> None:
        self.store, self.report = store, report
        self.failures: dict[str, str] = {}  # By session.
        self._before: dict[str, tuple[Session, int]] = {}

    def note(self, session: Session, size: int) -> None:
        """`size` is the session's, before anything is added. Only the first word on a session counts."""
        self._before.setdefault(session.id, (session, size))

    def finish(self, untouched: Collection[str] = ()) -> None:
        """Sign every session that was noted, and complete the report. Those `untouched` have kept their size."""
        sizes = {}
        for name, (session, before) in self._before.items():
            try:
                sizes[name] = before if name in untouched else session.size()
            except OSError as error:
                self.failures[name] = explain(error)
        sound = [self._before[name][0] for name, size in sizes.items() if size or name not in self.failures]
        refused = add_heads(self.store, sound)
        self.failures |= {name: explain(error) for name, error in refused.items()}
        report = self.report
        report.errors += [f"session {name}: {reason}" for name, reason in self.failures.items()]
        for name, size in sorted(sizes.items()):
            before = self._before[name][1]
            if size > before:
                (report.updated if before else report.new).append(name)
            else:
                report.unchanged += name not in self.failures
