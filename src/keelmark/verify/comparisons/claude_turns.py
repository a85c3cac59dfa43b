"""Looks for prompts, and any other rows, that were cut from a Claude Code transcript."""

from __future__ import annotations

from collections.abc import Iterator

from keelmark.events.event import HOOK, Sighting
from keelmark.events.fingerprint import fingerprint
from keelmark.proof.record import Record
from keelmark.verify.comparisons.comparison import EXPLAINED, GAP
from keelmark.verify.findings import Finding


class ClaudeTurns:
    """The `detail` of a prompt, or of a hook's reply, is the id of its turn."""

    def __init__(self) -> None:
        self._prompts: list[tuple[str, bytes, int]] = []  # That hooks saw: the turn, the words and the record.
        self._answered: dict[str, int] = {}  # By turn: the first hook that saw a reply.
        self._written_prompts: set[str | bytes] = set()  # The turns and words of the transcript's messages.
        self._rows: set[str] = set()
        self._orphans: dict[str, int] = {}  # By the id of a row that has not come: the first that follows it.

    def see_message(self, message: Sighting) -> None:
        if message.view == HOOK:
            self._prompts.append((message.detail, fingerprint(message.key), message.seq))
        elif message.data["role"] != "summary" and "agent" not in message.data:
            self._written_prompts.update((message.detail, fingerprint(message.key)))

    def see_reply(self, reply: Sighting) -> None:
        if reply.view == HOOK and reply.detail:
            self._answered.setdefault(reply.detail, reply.seq)

    def see_row(self, record: Record) -> None:
        row = record.json()
        if isinstance(row, dict):
            own, parent = row.get("uuid"), row.get("parentUuid")
            if type(own) is str:
                self._rows.add(own)
            if type(parent) is str and parent not in self._rows:
                self._orphans.setdefault(parent, record.seq)

    def differences(self, settled: int) -> Iterator[tuple[str, Finding]]:
        # Another hook can block a prompt, which then leaves no row. So only one that got a reply must have a row.
        for turn, words, seq in self._prompts:
            if self._answered.get(turn, settled) < settled and self._written_prompts.isdisjoint((turn, words)):
                reason = "A hook saw a prompt that the model answered, but the transcript lacks it."
                yield GAP, Finding("prompt_not_in_transcript", reason, seq=seq)
        if orphans := [seq for parent, seq in self._orphans.items() if parent not in self._rows]:
            reason = f"The transcript refers to rows that it lacks ({len(orphans):,}). They were cut, or, as is common,"
            yield EXPLAINED, Finding("broken_link", f"{reason} the client never wrote them.", seq=orphans[0])
