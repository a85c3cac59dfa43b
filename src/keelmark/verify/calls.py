"""What each view of a session said about one tool call, and what their differences mean."""

from __future__ import annotations

import json
from hashlib import sha256
from typing import Any

from keelmark.sources.events import HOOK, Sighting
from keelmark.sources.source import Source

GAP, EXPLAINED, PENDING = "gap", "explained", "pending"

DIFFERENCES = {
    "call_not_hooked": "is in the transcript, but no hook saw it",
    "attempt_not_hooked": "ran, but no hook saw it start",
    "result_not_hooked": "has a result in the transcript that no hook saw",
    "call_not_in_transcript": "was seen by a hook, but is not in the transcript",
    "result_not_in_transcript": "has a result that a hook saw and the transcript lacks",
    "input_differs": "has one input in the hooks and another in the transcript",
    "output_differs": "has one result in the hooks and another in the transcript",
    "inherited_call": "was copied from the session that this one was forked from",
    "call_never_started": "was refused or interrupted before any hook could fire",
    "call_interrupted": "was in a turn that was cut short, so no hook saw its result",
    "result_not_comparable": "has a result that the hooks saw only in another form",
    "in_flight": "is still running, or its rows have not been copied yet",
}

_encode_sorted = json.JSONEncoder(sort_keys=True, check_circular=False).encode
_UNSEEN: Any = object()


def fingerprint(value: Any) -> bytes:
    """Stands in for content, so that memory does not grow with the size of results."""
    text = "s" + value if type(value) is str else _encode_sorted(value)
    return sha256(text.encode("utf-8", "surrogatepass")).digest()


class Reply:
    """A model's reply. It is `answered` once the model has been sent its calls' results."""

    __slots__ = ("answered", "id")

    def __init__(self, reply_id: str) -> None:
        self.id = reply_id
        self.answered = False


class Call:
    """Inputs and outputs are fingerprints, joined where a client used one id for several calls."""

    __slots__ = (
        "asked", "attempt", "attempted", "detail", "failed", "hook_failed", "hook_input", "hook_output",
        "hook_result", "hook_seq", "inherited", "input", "input_differs", "may_not_have_run", "output",
        "output_differs", "reply", "seq", "tool",
    )  # fmt: skip

    def __init__(self, seq: int) -> None:
        self.seq = seq
        self.tool = ""
        self.hook_seq: int | None = None  # The last hook record that named it.
        self.reply: Reply | None = None
        self.input = self.output = self.hook_input = self.hook_output = self.detail = b""
        self.attempt = self.asked = _UNSEEN  # Each is held only until it has been compared with the other.
        self.attempted = self.hook_result = self.hook_failed = self.failed = False
        self.inherited = self.may_not_have_run = self.input_differs = self.output_differs = False

    def see_call(self, sighting: Sighting, source: Source) -> None:
        value = sighting.data["input"]
        self.tool = sighting.data["tool"]
        if not sighting.exact:
            self.attempt, self.attempted = (self.tool, value), True
        elif sighting.view == HOOK:
            self.hook_input = _with(self.hook_input, fingerprint([self.tool, value]))
            self._compare_attempt((self.tool, value), source)
            return
        else:
            self.input = _with(self.input, fingerprint([self.tool, value]))
            self.inherited = "inherited_from" in sighting.data
            self.asked = _UNSEEN if self.hook_input else (self.tool, value)
        if self.asked is not _UNSEEN:
            self._compare_attempt(self.asked, source)

    def _compare_attempt(self, asked: tuple[str, Any], source: Source) -> None:
        if self.attempt is not _UNSEEN:
            self.input_differs |= self.attempt[0] != asked[0] or not source.same_attempt(self.attempt[1], asked[1])
            self.attempt = self.asked = _UNSEEN

    def see_result(self, sighting: Sighting) -> None:
        data = sighting.data
        if sighting.view == HOOK:
            self.hook_result = True
            self.hook_failed |= "error" in data
            if sighting.exact:
                self.hook_output = _with(self.hook_output, fingerprint(data["output"]))
            elif sighting.detail is not None:
                self.detail = fingerprint(sighting.detail)
            return
        self.output = _with(self.output, fingerprint(data["output"]))
        self.failed |= data["error"]
        self.may_not_have_run = "may_not_have_run" in data
        self.asked = _UNSEEN
        if self.detail and sighting.detail is not None:
            self.output_differs |= self.detail != fingerprint(sighting.detail)

    def difference(self, *, ended: bool, settled: int, attempts: bool, batches: bool) -> tuple[str, str] | None:
        """How the views differ, as (GAP, EXPLAINED or PENDING, a key of DIFFERENCES).

        Hooks before record `settled` have had their rows copied. `attempts` and `batches` say
        whether the session had the hooks that see a call start, and its result exactly.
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
        if self.input_differs or (self.input and self.hook_input and self.input != self.hook_input):
            return GAP, "input_differs"
        if self.output and self._results_differ():
            return GAP, "output_differs"
        if not self.input or (self.hook_result and not self.output and (self.hook_output or not cut_short)):
            if self.hook_seq > settled:
                return PENDING, "in_flight"
            return GAP, "result_not_in_transcript" if self.input else "call_not_in_transcript"
        if attempts and not self.attempted and not self.failed:
            return GAP, "attempt_not_hooked"
        if self.hook_output:
            return None
        if cut_short:
            return (EXPLAINED, "call_interrupted") if ended or self.output else (PENDING, "in_flight")
        if batches or not (self.hook_result or self.failed):
            return GAP, "result_not_hooked"
        return None if self.detail else (EXPLAINED, "result_not_comparable")

    def _results_differ(self) -> bool:
        content_differs = bool(self.hook_output) and self.output != self.hook_output
        return content_differs or self.output_differs or (self.hook_failed and not self.failed)


def _with(known: bytes, new: bytes) -> bytes:
    return known if new in known else known + new
