"""How Claude Code's calls and turns are compared. A `PostToolBatch` hook, or batch, sees a call exactly."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from keelmark.agents.rules import (
    ANSWER,
    ATTEMPT,
    EXPLAINED,
    GAP,
    IN_FLIGHT,
    NO_DIFFERENCE,
    REQUEST,
    RETURN,
    ComparedCall,
    Difference,
    Explanation,
    Rules,
)
from keelmark.events.event import HOOK, Json, Sighting, text_field
from keelmark.events.fingerprint import fingerprint, same_json

_CLAUDE_OLD_NAMES = {"Task": "Agent"}
_CLAUDE_PATH_FIELDS = ("file_path", "notebook_path", "path")
# The members that say what a call does. A repair may give one its right name, but neither drops nor invents it.
_CLAUDE_VITAL_FIELDS = {
    "Agent": ("prompt",),
    "Bash": ("command",),
    "Edit": ("file_path", "old_string", "new_string"),
    "Glob": ("pattern",),
    "Grep": ("pattern",),
    "NotebookEdit": ("notebook_path", "new_source"),
    "Read": ("file_path",),
    "WebFetch": ("url",),
    "WebSearch": ("query",),
    "Write": ("file_path", "content"),
}


def is_attempt_at(attempt: tuple[str, Any], call: tuple[str, Any]) -> bool:
    """The client repairs a call before `PreToolUse` sees it. Each argument is a tool and its input."""
    (tool, seen), (asked_tool, asked) = attempt, call
    if tool not in (asked_tool, _CLAUDE_OLD_NAMES.get(asked_tool)):
        return False
    if not isinstance(seen, dict) or not isinstance(asked, dict):
        return same_json(seen, asked)
    dropped = []
    for name, value in asked.items():
        if name not in seen:
            dropped.append(value)
        elif not _may_become(value, seen[name], name):
            return False
    for name in _CLAUDE_VITAL_FIELDS.get(tool, ()):
        if name not in seen:
            if name in asked:
                return False
        elif name not in asked and not any(_may_become(value, seen[name], name) for value in dropped):
            return False
    return not (dropped and tool.startswith("mcp__"))  # A server's input is passed on whole.


def _may_become(asked: Any, seen: Any, name: str) -> bool:
    if same_json(asked, seen):
        return True
    if not isinstance(asked, str):
        return False
    if isinstance(seen, str):
        return name in _CLAUDE_PATH_FIELDS and _expands_to(asked, seen)
    if isinstance(seen, bool):
        return asked == str(seen).lower()
    with suppress(ValueError):
        return bool(float(asked) == seen)
    return False


def _expands_to(asked: str, absolute: str) -> bool:
    path = posixpath.normpath(re.sub(r"^~(?=/|$)", ".", asked.strip()))
    if path.startswith("/"):
        return path == absolute
    tail = "".join("/" + part for part in path.split("/") if part not in (".", ".."))
    return absolute.startswith("/") and absolute.endswith(tail)


MAX_OPEN_ATTEMPTS = 16  # With one id. Any more count as differing, which bounds the work.


class ClaudeRules(Rules):
    explanations = (
        Explanation("call_not_hooked", "inherited_call", when="inherited"),
        Explanation("call_not_hooked", IN_FLIGHT, when="cut_short unstarted", unless="ended"),
        Explanation("call_not_hooked", "call_never_started", when="cut_short unstarted"),
        Explanation("call_not_hooked", "call_never_started", when="answer unstarted", unless="batches"),
        Explanation("result_not_in_transcript", NO_DIFFERENCE, when="cut_short", unless="batch"),
        Explanation("attempt_not_hooked", NO_DIFFERENCE, when="failed", unless="failure_hook"),
        Explanation("result_not_hooked", IN_FLIGHT, when="cut_short", unless="answer ended"),
        Explanation("result_not_hooked", "call_interrupted", when="cut_short"),
        Explanation("result_not_hooked", NO_DIFFERENCE, when="post_compared", unless="batches"),
        Explanation("result_not_hooked", "result_not_comparable", when="return", unless="batches"),
        Explanation("result_not_hooked", "result_not_comparable", when="failed", unless="batches"),
    )

    def __init__(self) -> None:
        self._batches = False
        # By call: a row's tool and input until the call is over, and the attempts that nothing has agreed with yet.
        self._asked: dict[str, tuple[str, Any]] = {}
        self._attempts: dict[str, list[tuple[str, Any]]] = {}
        self._latest_reply: dict[str, tuple[str, int]] = {}  # By agent, in the current turn: its id and first record.
        self._reply_of: dict[str, int] = {}  # By call.
        self._followed: set[int] = set()  # The replies after which the model replied again in the same turn.
        self._prompts: list[tuple[str, bytes, int]] = []  # That hooks saw: the turn, the words and the record.
        self._answered: dict[str, int] = {}  # By turn: the first hook that saw a reply.
        self._written_prompts: set[str | bytes] = set()  # The turns and words of the transcript's messages.
        self._rows: set[str] = set()
        self._orphans: dict[str, int] = {}  # By the id of a row that has not come: the first that follows it.

    def normalise(self, call: ComparedCall, sighting: Sighting, raw: Json) -> None:
        data = sighting.data
        if sighting.kind == "tool.call":
            call.tool = data["tool"]
            (self._see_exact_call if sighting.exact else self._see_attempt)(call, sighting)
        elif sighting.view != HOOK:
            self._see_answer(call, data, raw.get("toolUseResult"))
        elif sighting.exact:
            call.add(RETURN, fingerprint(data["output"]))
        else:
            call.add(RETURN)
            if "error" in data:
                call.add("failure_hook")
            elif data["output"] is not None:
                call.add("post", _claude_post_form(data["output"]))

    def _see_attempt(self, call: ComparedCall, sighting: Sighting) -> None:
        call.add(ATTEMPT)
        attempt, asked = (call.tool, sighting.data["input"]), self._asked.get(call.id)
        if len(self._attempts.get(call.id, ())) <= MAX_OPEN_ATTEMPTS and not (asked and is_attempt_at(attempt, asked)):
            self._attempts.setdefault(call.id, []).append(attempt)

    def _see_exact_call(self, call: ComparedCall, sighting: Sighting) -> None:
        asked = call.tool, sighting.data["input"]
        call.add("batch" if sighting.view == HOOK else REQUEST, fingerprint(asked))
        if "batch" in call:
            self._batches = True
            self._asked.pop(call.id, None)
        else:
            self._asked[call.id] = asked
        if sighting.view != HOOK:
            call.set("inherited", "inherited_from" in sighting.data)
            self._reply_of[call.id] = self._latest_reply.get(sighting.data.get("agent", ""), ("", -1))[1]
        if 0 < len(self._attempts.get(call.id, ())) <= MAX_OPEN_ATTEMPTS:
            left = [each for each in self._attempts.pop(call.id) if not is_attempt_at(each, asked)]
            if left:
                self._attempts[call.id] = left

    def _see_answer(self, call: ComparedCall, result: Json, own_form: Any) -> None:
        call.add(ANSWER, fingerprint(result["output"]))
        if result["error"]:
            call.add("failed")
        call.set("refused", "may_not_have_run" in result)
        self._asked.pop(call.id, None)
        if "post" in call and own_form is not None:
            call.note(post_compared=True, output_differs=_claude_post_form(own_form) not in call.every("post"))

    def judge(self, call: ComparedCall) -> dict[str, object]:
        attempts = self._attempts.get(call.id, [])
        known = attempts and (call.every(REQUEST) or call.every("batch"))
        # An attempt that came after its call was over can only be compared exactly.
        stray = known and (len(attempts) > MAX_OPEN_ATTEMPTS or any(fingerprint(one) not in known for one in attempts))
        failure_denied = "failure_hook" in call and ANSWER in call and "failed" not in call
        return {
            "input_differs": stray or _claude_differs(call, "batch", REQUEST),
            "output_differs": failure_denied or _claude_differs(call, RETURN, ANSWER),
            "cut_short": self._reply_of.get(call.id) not in self._followed,
            "unstarted": ANSWER not in call or "refused" in call,
            "batches": self._batches,
        }

    def see_words(self, sighting: Sighting, raw: Json) -> None:
        data, agent = sighting.data, sighting.data.get("agent", "")
        if sighting.view == HOOK:
            turn = text_field(raw, "prompt_id")
            if sighting.kind == "message":
                self._prompts.append((turn, fingerprint(sighting.key), sighting.seq))
            elif turn:
                self._answered.setdefault(turn, sighting.seq)
        elif sighting.kind == "message":
            if data["role"] != "summary" and not agent:
                turn = text_field(raw, "promptId") if raw["type"] == "user" else ""
                self._written_prompts.update((turn, fingerprint(sighting.key)))
            if "new_turn" in data:
                self._latest_reply.pop(agent, None)
        elif "synthetic" not in data:
            latest_id, latest = self._latest_reply.get(agent, ("", -1))
            if latest_id != data["reply_id"] or not latest_id:
                self._latest_reply[agent] = data["reply_id"], sighting.seq
                if latest >= 0:
                    self._followed.add(latest)

    def see_row(self, file: str, row: Json, seq: int) -> None:
        own, parent = row.get("uuid"), row.get("parentUuid")
        if type(own) is str:
            self._rows.add(own)
        if type(parent) is str and parent not in self._rows:
            self._orphans.setdefault(parent, seq)

    def other_differences(self, calls: Iterable[ComparedCall], settled: int) -> Iterator[Difference]:
        # Another hook can block a prompt, which then leaves no row. So only one that got a reply must have a row.
        for turn, words, seq in self._prompts:
            if self._answered.get(turn, settled) < settled and self._written_prompts.isdisjoint((turn, words)):
                reason = "A hook saw a prompt that the model answered, but the transcript lacks it."
                yield Difference(GAP, "prompt_not_in_transcript", reason, None, seq)
        if orphans := [seq for parent, seq in self._orphans.items() if parent not in self._rows]:
            reason = f"The transcript refers to rows that it lacks ({len(orphans):,}). They were cut, or, as is common,"
            yield Difference(EXPLAINED, "broken_link", f"{reason} the client never wrote them.", None, orphans[0])


def _claude_differs(call: ComparedCall, one: str, other: str) -> bool:
    """A resumed transcript repeats earlier rows, so no repeat counts, however late it comes."""
    return call.differs(one, other) and [*dict.fromkeys(call.every(one))] != [*dict.fromkeys(call.every(other))]


def _claude_post_form(result: Any) -> bytes:
    """The client's own form of a result. The transcript leaves out the earlier content of a large file."""
    has_original = isinstance(result, dict) and "originalFile" in result
    return fingerprint({**result, "originalFile": None} if has_original else result)
