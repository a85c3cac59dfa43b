"""Completeness: the difference between what the hooks saw and what the agent's own record holds."""

from __future__ import annotations

from typing import NamedTuple

from keelmark.proof.record import Record
from keelmark.sources.bookkeeping import MAIN_FILE
from keelmark.sources.events import HOOK, TRANSCRIPT, Sighting, object_field, text_field
from keelmark.sources.source import Source
from keelmark.verify.calls import DIFFERENCES, EXPLAINED, GAP, PENDING, Call, Reply, fingerprint
from keelmark.verify.findings import Finding


class Completeness(NamedTuple):
    live: bool
    ended: bool
    end_seen: bool  # The last hook is an end event, whether or not the transcript was copied after it.
    tool_calls: int
    gaps: list[Finding]
    blind_spots: list[Finding]
    pending: list[Finding]


class CrossCheck:
    """Takes each record with its sightings, in ledger order."""

    def __init__(self) -> None:
        self._calls: dict[str, Call] = {}
        self._replies: dict[str, Reply] = {}  # By agent: its latest reply in the current turn.
        self._hooked_prompts: set[bytes] = set()
        self._row_prompts: dict[bytes, int] = {}
        self._files: set[str] = set()
        self._wanted_files: dict[str, Finding] = {}
        self._gaps: list[Finding] = []
        self._notes: list[Finding] = []
        self._last_hook = self._last_end = self._settled = -1
        self._attempts = self._batches = False

    def add(self, record: Record, sightings: list[Sighting], source: Source) -> None:
        if record.kind == "hook":
            self._last_hook = record.seq
        elif record.kind in ("line", "file"):
            self._files.add(text_field(record.meta, "file"))
        elif record.kind == "copy" and isinstance(record.value, dict):
            self._see_copy(record)
        for sighting in sightings:
            kind = sighting.kind
            if kind == "gap":
                self._gaps.append(Finding(sighting.data["gap"], sighting.data["reason"], seq=record.seq))
            elif kind == "other" or sighting.view not in (HOOK, TRANSCRIPT):
                continue
            elif kind in ("tool.call", "tool.result"):
                self._see_tool(sighting, source)
            elif kind == "llm.response" and sighting.view == TRANSCRIPT:
                self._see_reply(sighting)
            elif kind == "message":
                self._see_message(sighting)
            elif kind == "session.end":
                self._last_end = record.seq

    def _see_tool(self, sighting: Sighting, source: Source) -> None:
        data = sighting.data
        call = self._calls.get(data["call_id"])
        if call is None:
            call = self._calls[data["call_id"]] = Call(sighting.seq)
        if sighting.view == HOOK:
            call.hook_seq = sighting.seq
        if sighting.kind == "tool.result":
            call.see_result(sighting)
            if "output_file" in data:
                reason = f"The full output of a call was saved to {data['output_file']}, which was not copied."
                wanted = Finding("side_file_missing", reason, data["call_id"], sighting.seq)
                self._wanted_files[data["output_file"]] = wanted
            return
        call.see_call(sighting, source)
        if sighting.view == TRANSCRIPT:
            call.reply = self._replies.get(data.get("agent", ""))
        elif sighting.exact:
            self._batches = True
        else:
            self._attempts = True

    def _see_reply(self, sighting: Sighting) -> None:
        if "synthetic" in sighting.data:
            return
        agent, reply_id = sighting.data.get("agent", ""), sighting.data["reply_id"]
        latest = self._replies.get(agent)
        if latest is None or latest.id != reply_id or not reply_id:
            if latest:
                latest.answered = True
            self._replies[agent] = Reply(reply_id)

    def _see_message(self, sighting: Sighting) -> None:
        data = sighting.data
        if sighting.view == HOOK:
            self._hooked_prompts.add(fingerprint(data["text"].strip()))
            return
        if "new_turn" in data:
            self._replies.pop(data.get("agent", ""), None)
        if sighting.exact and data["role"] == "user" and "inherited_from" not in data:
            self._row_prompts.setdefault(fingerprint(data["text"].strip()), sighting.seq)

    def _see_copy(self, record: Record) -> None:
        """`after` is how many records there were when the copying began."""
        files, after = object_field(record.value, "files"), record.value.get("after")
        was_ended = self._settled == self._last_hook
        for name in files:
            if object_field(files, name).get("status") == "deleted":
                reason = f"{name} was deleted after it was copied."
                if name == MAIN_FILE and not was_ended and self._last_hook >= 0:
                    reason += " The session had not ended, so later rows may be lost."
                    self._gaps.append(Finding("transcript_deleted", reason, seq=record.seq))
                else:
                    self._notes.append(Finding("transcript_deleted", reason, seq=record.seq))
        if type(after) is int and after > self._last_end:
            self._settled = self._last_end

    def finish(self, source: Source) -> Completeness:
        live = self._last_hook >= 0
        end_seen = live and self._last_end == self._last_hook
        ended = end_seen and self._settled == self._last_hook
        standing = [Finding(kind, reason) for kind, reason in source.capabilities.blind_spots]
        found = {GAP: list(self._gaps), EXPLAINED: standing + self._notes, PENDING: []}
        if live and source.capabilities.has_ground_truth:
            if MAIN_FILE in self._files or self._settled < 0:
                self._compare(found, ended)
            elif self._calls or self._hooked_prompts:
                reason = "The agent's own transcript was not found, so the hooks cannot be checked against it."
                found[GAP].append(Finding("transcript_missing", reason))
        missing = [finding for name, finding in self._wanted_files.items() if name not in self._files]
        found[GAP if ended or not live else PENDING] += missing
        return Completeness(live, ended, end_seen, len(self._calls), found[GAP], found[EXPLAINED], found[PENDING])

    def _compare(self, found: dict[str, list[Finding]], ended: bool) -> None:
        for call_id, call in self._calls.items():
            difference = call.difference(
                ended=ended, settled=self._settled, attempts=self._attempts, batches=self._batches
            )
            if difference:
                weight, kind = difference
                reason = f"The {call.tool or 'tool'} call {call_id} {DIFFERENCES[kind]}."
                found[weight].append(Finding(kind, reason, call_id, call.seq))
        for prompt, seq in self._row_prompts.items():
            if prompt not in self._hooked_prompts:
                reason = "A prompt is in the transcript, but no hook saw those words."
                found[GAP].append(Finding("prompt_not_hooked", reason, seq=seq))
