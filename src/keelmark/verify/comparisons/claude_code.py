"""Compares calls that have one id in the hooks and in the transcript, as Claude Code's do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from keelmark.events.event import HOOK, TRANSCRIPT, Sighting
from keelmark.events.fingerprint import fingerprint
from keelmark.proof.record import Record
from keelmark.verify.comparisons.claude_attempts import is_attempt_at
from keelmark.verify.comparisons.claude_turns import ClaudeTurns
from keelmark.verify.comparisons.comparison import EXPLAINED, GAP, PENDING, Comparison, Difference
from keelmark.verify.findings import Finding

MAX_OPEN_ATTEMPTS = 16  # With one id. Any more count as differing, which bounds the work.


class Reply:
    """A model's reply. It is `answered` once the model has been sent its calls' results."""

    __slots__ = ("answered", "id")

    def __init__(self, reply_id: str) -> None:
        self.id = reply_id
        self.answered = False


class Call:
    """Inputs and outputs are fingerprints, joined where a client used one id for several calls."""

    __slots__ = (
        "asked", "attempted", "attempts", "detail", "detail_compared", "failed", "hook_failed", "hook_input",
        "hook_output", "hook_result", "hook_seq", "inherited", "input", "may_not_have_run", "output",
        "output_differs", "reply", "seq", "tool",
    )  # fmt: skip

    def __init__(self, seq: int) -> None:
        self.seq = seq
        self.tool = ""
        self.hook_seq: int | None = None  # The last hook record that named it.
        self.reply: Reply | None = None
        self.input = self.output = self.hook_input = self.hook_output = self.detail = b""
        self.asked: tuple[str, Any] | None = None  # The row's tool and input, held until the call is over.
        self.attempts: tuple[tuple[str, Any], ...] = ()  # Those that no row or batch has agreed with yet.
        self.attempted = self.hook_result = self.hook_failed = self.failed = False
        self.inherited = self.may_not_have_run = self.detail_compared = self.output_differs = False

    def see_call(self, sighting: Sighting) -> None:
        self.tool = sighting.data["tool"]
        call = self.tool, sighting.data["input"]
        if not sighting.exact:
            self.attempted = True
            if len(self.attempts) > MAX_OPEN_ATTEMPTS or (self.asked and is_attempt_at(call, self.asked)):
                return
            self.attempts += (call,)
            return
        if sighting.view == HOOK:
            self.hook_input, self.asked = _with(self.hook_input, fingerprint(call)), None
        else:
            self.input, self.asked = _with(self.input, fingerprint(call)), None if self.hook_input else call
            self.inherited = "inherited_from" in sighting.data
        if 0 < len(self.attempts) <= MAX_OPEN_ATTEMPTS:
            self.attempts = tuple([each for each in self.attempts if not is_attempt_at(each, call)])

    def see_result(self, sighting: Sighting) -> None:
        data = sighting.data
        if sighting.view == HOOK:
            self.hook_result = True
            self.hook_failed |= "error" in data
            if sighting.exact:
                self.hook_output = _with(self.hook_output, fingerprint(data["output"]))
            elif sighting.detail is not None:
                self.detail = _with(self.detail, fingerprint(sighting.detail))
            return
        self.output = _with(self.output, fingerprint(data["output"]))
        self.failed |= data["error"]
        self.may_not_have_run = "may_not_have_run" in data
        self.asked = None
        if self.detail and sighting.detail is not None:
            self.detail_compared = True
            self.output_differs |= fingerprint(sighting.detail) not in self.detail

    def difference(self, *, ended: bool, settled: int, batches: bool) -> tuple[str, str] | None:
        """How the views differ, as (GAP, EXPLAINED or PENDING, a key of DIFFERENCES).

        Hooks before record `settled` have had their rows copied. `batches` says whether the
        session had the hook that sees a result exactly.
        """
        cut_short = self.reply is None or not self.reply.answered
        if self.hook_seq is None:
            if self.inherited:
                return EXPLAINED, "inherited_call"
            if cut_short and (not self.output or self.may_not_have_run):
                return (EXPLAINED, "call_never_started") if ended else (PENDING, "in_flight")
            if self.may_not_have_run and not batches:
                return EXPLAINED, "call_never_started"
            return GAP, "call_not_hooked"
        if self._inputs_differ():
            return GAP, "input_differs"
        if self.output and self._results_differ():
            return GAP, "output_differs"
        if not self.input or (self.hook_result and not self.output and (self.hook_output or not cut_short)):
            if self.hook_seq > settled:
                return PENDING, "in_flight"
            return GAP, "result_not_in_transcript" if self.input else "call_not_in_transcript"
        if not self.attempted and (self.hook_failed or not self.failed):
            return GAP, "attempt_not_hooked"
        if self.hook_output:
            return None
        if cut_short:
            return (EXPLAINED, "call_interrupted") if ended or self.output else (PENDING, "in_flight")
        if batches or not (self.hook_result or self.failed):
            return GAP, "result_not_hooked"
        return None if self.detail_compared else (EXPLAINED, "result_not_comparable")

    def _inputs_differ(self) -> bool:
        if self.input and self.hook_input and self.input != self.hook_input:
            return True
        known = self.input or self.hook_input
        if not self.attempts or not known:
            return False
        # An attempt that came after its call was over can only be compared exactly.
        return len(self.attempts) > MAX_OPEN_ATTEMPTS or any(fingerprint(each) not in known for each in self.attempts)

    def _results_differ(self) -> bool:
        content_differs = bool(self.hook_output) and self.output != self.hook_output
        return content_differs or self.output_differs or (self.hook_failed and not self.failed)


def _with(known: bytes, new: bytes) -> bytes:
    return known if new in known else known + new


class ClaudeCalls(Comparison):
    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[str, Call] = {}
        self._replies: dict[str, Reply] = {}  # By agent: its latest reply in the current turn.
        self._batches = False
        self._turns = ClaudeTurns()

    def see(self, sighting: Sighting) -> None:
        if sighting.kind == "llm.response":
            self._turns.see_reply(sighting)
            self._see_reply(sighting)
        elif sighting.kind == "message":
            self._turns.see_message(sighting)
            if "new_turn" in sighting.data:
                self._replies.pop(sighting.data.get("agent", ""), None)
        else:
            self._see_tool(sighting)

    def see_row(self, file: str, record: Record) -> None:
        self._turns.see_row(record)

    def _see_tool(self, sighting: Sighting) -> None:
        data = sighting.data
        call = self._calls.get(data["call_id"])
        if call is None:
            call = self._calls[data["call_id"]] = Call(sighting.seq)
        if sighting.view == HOOK:
            call.hook_seq = sighting.seq
        if sighting.kind == "tool.result":
            call.see_result(sighting)
            return
        call.see_call(sighting)
        if sighting.view == TRANSCRIPT:
            call.reply = self._replies.get(data.get("agent", ""))
        elif sighting.exact:
            self._batches = True

    def _see_reply(self, sighting: Sighting) -> None:
        if sighting.view == HOOK or "synthetic" in sighting.data:
            return
        agent, reply_id = sighting.data.get("agent", ""), sighting.data.get("reply_id", "")
        latest = self._replies.get(agent)
        if latest is None or latest.id != reply_id or not reply_id:
            if latest:
                latest.answered = True
            self._replies[agent] = Reply(reply_id)

    def count(self) -> int:
        return len(self._calls)

    def differences(self, *, ended: bool, settled: int) -> Iterator[Difference]:
        for call_id, call in self._calls.items():
            found = call.difference(ended=ended, settled=settled, batches=self._batches)
            if found:
                yield Difference(*found, call.tool, call_id, call.seq)

    def other_differences(self, settled: int) -> Iterator[tuple[str, Finding]]:
        return self._turns.differences(settled)
