"""Looks for rows that were cut from a Claude Code transcript, or changed, and that hold no call."""

from __future__ import annotations

from collections.abc import Iterator

from keelmark.proof.record import Record
from keelmark.sources.events import HOOK, Sighting
from keelmark.sources.fingerprint import fingerprint
from keelmark.verify.comparisons.comparison import EXPLAINED, GAP
from keelmark.verify.findings import Finding


class ClaudeTurns:
    """Hooks see each turn's prompt and its last reply. A sighting's `detail` is the id of its turn."""

    def __init__(self) -> None:
        self._prompts: list[tuple[str, bytes, int]] = []  # That hooks saw: the turn, the words and the record.
        self._last_replies: list[tuple[str, bytes, int]] = []
        self._written_prompts: set[str | bytes] = set()  # The turns and words of the transcript's messages.
        self._written_replies: set[bytes] = set()
        self._rows: set[str] = set()
        self._orphans: dict[str, int] = {}  # By the id of a row that has not come: the first that follows it.

    def see_message(self, message: Sighting) -> None:
        if message.view == HOOK:
            self._prompts.append((message.detail, fingerprint(message.key), message.seq))
        elif message.data["role"] != "summary" and "agent" not in message.data:
            self._written_prompts.update((message.detail, fingerprint(message.key)))

    def see_reply(self, reply: Sighting) -> None:
        """Each block of a reply has its own row, and the hook is given the last."""
        if reply.key and reply.view == HOOK:
            self._last_replies.append((reply.detail, fingerprint(reply.key), reply.seq))
        elif reply.key:
            self._written_replies.add(fingerprint(reply.key))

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
        answered = {turn for turn, _, seq in self._last_replies if turn and seq < settled}
        for turn, words, seq in self._prompts:
            if turn in answered and self._written_prompts.isdisjoint((turn, words)):
                reason = "A hook saw a prompt that the model answered, but the transcript lacks it."
                yield GAP, Finding("prompt_not_in_transcript", reason, seq=seq)
        for _, words, seq in self._last_replies:
            if seq < settled and words not in self._written_replies:
                reason = "A hook saw a turn's last reply, but the transcript lacks those words."
                yield GAP, Finding("reply_not_in_transcript", reason, seq=seq)
        if orphans := [seq for parent, seq in self._orphans.items() if parent not in self._rows]:
            reason = f"The transcript refers to rows that it lacks ({len(orphans):,}). They were cut, or, as is common,"
            yield EXPLAINED, Finding("broken_link", f"{reason} the client never wrote them.", seq=orphans[0])
