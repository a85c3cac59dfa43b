"""Compares Codex's calls: what the model asked for, what the hooks saw, and what the rollout says ran."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from keelmark.agents.codex.reader import CODEX_NESTED_ID
from keelmark.agents.codex.script import first_call_of, tools_named_in, yield_times_in
from keelmark.agents.coding_agent import text_blocks
from keelmark.events.event import HOOK, Json, Sighting, object_field, text_field
from keelmark.proof.record import Record
from keelmark.verify.comparisons.codex_content import (
    HookedOutput,
    codex_input,
    codex_output,
    codex_tool_key,
    effect_of_changes,
    effect_of_patch,
)
from keelmark.verify.comparisons.comparison import EXPLAINED, GAP, PENDING, Comparison, Difference
from keelmark.verify.findings import Finding

_CODEX_HOOKLESS = ("web_search", "tool_search", "image_generation")
_CODEX_ALWAYS_HOOKED = ("exec_command", "apply_patch", "view_image", "clock__", "goals__", "list_mcp_", "read_mcp_")
_CODEX_WITH_ITEMS = ("Bash", "apply_patch", "mcp__")
_CODEX_REFUSED = re.compile(r"failed to parse|unsupported |aborted|apply_patch verification failed: invalid ")
_CODEX_CALL_WAS_MADE = re.compile(
    r"\AScript completed|^Script error:\n(?:.* blocked by PreToolUse|exec_command failed|.*Failed to find|unable to )",
    re.MULTILINE,
)
_CODEX_SANDBOX_WORDS = re.compile(
    r"operation not permitted|permission denied|read-only file system|seccomp|sandbox|landlock|failed to write file"
)
_CODEX_YIELD_MS = 10_000  # After this, by default, a command goes on in the background.
_CODEX_UNTIMED_MS = 250  # An item's duration leaves out up to this much of the start.
_CODEX_LONG_NAME = 50  # A longer MCP name may have been shortened with a hash.


class _CodexCall:
    """Inputs are fingerprints: as `asked`, as the hooks saw them `before` and `after` the call, and as they `ran`."""

    def __init__(self, seq: int) -> None:
        self.seq = seq
        self.tool = self.hook_tool = self.item = ""
        self.hook_seq: int | None = None
        self.asked = self.before = self.after = self.ran = self.patch_effect = b""
        self.earlier_asked = self.earlier_before = b""  # Where an id recurs: one fingerprint of those before the last.
        self.output: HookedOutput | None = None
        self.waiting: tuple[tuple[str, bool], ...] = ()  # Outputs in the rollout that came before the hook's.
        self.explained = ""  # Why no hook is to be expected.
        self.first_call: tuple[str, str | None] | None = None  # Of a script.
        self.answered = self.refused = self.returned = self.backgrounded = self.output_differs = False
        self.inner = self.has_inner = self.sandbox_refused = False


class CodexCalls(Comparison):
    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[str, _CodexCall] = {}
        self._polls = self._has_items = self._sandboxed = False
        self._yield_ms = _CODEX_YIELD_MS
        self._script_tools: set[str] = set()
        self._running: dict[str, set[str]] = {}  # By agent: the scripts and waits that have not returned.
        self._made: list[tuple[str, str, bytes]] = []  # A script's id, and the tool and input of a call it surely made.
        self._ordinals: dict[str, int] = {}  # By file: that of its latest row.
        self._holes: list[Finding] = []

    def count(self) -> int:
        return len(self._calls)

    def see(self, sighting: Sighting) -> None:
        if not sighting.kind.startswith("tool."):
            return
        call_id = sighting.data["call_id"]
        call = self._calls.get(call_id) or self._calls.setdefault(call_id, _CodexCall(sighting.seq))
        if "inherited_from" in sighting.data:
            call.explained = "inherited_call"
        if sighting.view == HOOK:
            self._see_hook(call, sighting)
        elif sighting.kind == "tool.call":
            (self._see_request if sighting.exact else self._see_run)(call, sighting)
        else:
            (self._see_answer if sighting.exact else self._see_outcome)(call, sighting)

    def see_row(self, file: str, record: Record) -> None:
        row = record.json()
        if isinstance(row, dict) and type(ordinal := row.get("ordinal")) is int:
            # A fork's first row goes on from its parent's last, so a file may start at any number.
            if ordinal > self._ordinals.get(file, ordinal) + 1:
                reason = f"The numbers of the rows of {file} skip some, so those rows were cut or lost."
                self._holes.append(Finding("row_missing", reason, seq=record.seq))
            self._ordinals[file] = ordinal

    def other_differences(self, settled: int) -> Iterator[tuple[str, Finding]]:
        return ((GAP, hole) for hole in self._holes)

    def _see_hook(self, call: _CodexCall, sighting: Sighting) -> None:
        tool, given = sighting.data["tool"], sighting.detail["input"]
        call.hook_seq, call.hook_tool = sighting.seq, tool
        parent = self._calls.get(sighting.detail["parent"])
        if parent and sighting.detail["parent"]:  # A patch that was written as a shell command.
            call.inner = parent.has_inner = True
        if tool == "apply_patch" and isinstance(given, dict):
            call.patch_effect = effect_of_patch(text_field(given, "command"))
        if sighting.kind == "tool.call":
            before = codex_input(tool, given)
            call.earlier_before, call.before = _earlier(call.earlier_before, call.before, before), before
            return
        call.after = codex_input(tool, given)
        if (text := codex_output(sighting.data["output"], headed=tool != "Bash")) is not None:
            call.output = HookedOutput(text)
            call.sandbox_refused = bool(_CODEX_SANDBOX_WORDS.search(text.lower()))
            call.output_differs |= not all(call.output.agrees_with(each, polled=flag) for each, flag in call.waiting)
        call.waiting = ()

    def _see_request(self, call: _CodexCall, sighting: Sighting) -> None:
        tool, given = sighting.data["tool"], sighting.data["input"]
        call.tool, asked = tool, codex_input(tool, given)
        call.earlier_asked, call.asked = _earlier(call.earlier_asked, call.asked, asked), asked
        if tool in ("exec", "wait"):
            self._running.setdefault(sighting.data.get("agent", ""), set()).add(sighting.data["call_id"])
        if tool == "exec" and isinstance(given, str):
            named = tools_named_in(given)
            self._script_tools.update(map(codex_tool_key, named))
            self._polls |= "write_stdin" in named or "" in named
            self._yield_ms = min([self._yield_ms, *yield_times_in(given)])
            self._has_items |= sighting.detail["has_items"]
            self._sandboxed |= sighting.detail["sandboxed"]
            call.first_call = first_call_of(given)
        elif tool == "write_stdin":
            self._polls = True
            if isinstance(given, dict) and (given.get("chars") or "script" in given):
                call.explained = call.explained or "typed_input"
        elif tool in _CODEX_HOOKLESS:
            call.explained = call.explained or "call_has_no_hook"

    def _see_answer(self, call: _CodexCall, sighting: Sighting) -> None:
        output = sighting.data["output"]
        text = "\n".join(text_blocks(output)[:2])
        call.answered, call.refused = True, bool(_CODEX_REFUSED.match(text))
        self._running.get(sighting.data.get("agent", ""), set()).discard(sighting.data["call_id"])
        if call.first_call:
            (tool, literal), call.first_call = call.first_call, None
            if tool.startswith(_CODEX_ALWAYS_HOOKED) and not call.explained and _CODEX_CALL_WAS_MADE.search(text):
                given = b"" if literal is None else codex_input(tool, literal)
                self._made.append((sighting.data["call_id"], codex_tool_key(tool), given))
        elif call.tool == "exec_command":
            header = text[:200].partition("\nOutput:")[0]
            call.backgrounded = "\nProcess running with" in header
            if "\nProcess exited with" in header:
                call.returned = True
                self._compare_output(call, codex_output(output, headed=True), polled=False)
        elif isinstance(output, str) and not call.tool.startswith(("mcp__", "exec", "wait", "write_stdin")):
            self._compare_output(call, codex_output(output, headed=True), polled=False)

    def _see_run(self, call: _CodexCall, sighting: Sighting) -> None:
        tool, given = sighting.data["tool"], sighting.data["input"]
        call.item, call.tool = sighting.detail["item"], call.tool or tool
        if call.item == "FileChange":
            call.ran = effect_of_changes(object_field(given, "changes"))
        elif call.item in ("CommandExecution", "McpToolCall"):
            call.ran = codex_input(tool, given)

    def _see_outcome(self, call: _CodexCall, sighting: Sighting) -> None:
        item, polled = sighting.detail, False
        if call.item != "CommandExecution":
            returned = not sighting.data["error"]
        else:
            if item.get("source") in ("user_shell", "unified_exec_interaction"):
                call.explained = call.explained or "call_has_no_hook"
            took = _milliseconds(object_field(item, "duration"))
            if not call.asked:  # No script waited for it, or the wait can have run out.
                unawaited = not self._running.get(sighting.data.get("agent", ""))
                call.backgrounded = unawaited or (took > 1 and took + _CODEX_UNTIMED_MS >= self._yield_ms)
            returned = item.get("exit_code") not in (None, -1) and not call.backgrounded
            polled = call.backgrounded and self._polls
        call.returned |= returned
        if call.ran:
            self._compare_output(call, codex_output(sighting.data["output"], headed=False), polled=polled)

    def _compare_output(self, call: _CodexCall, text: str | None, *, polled: bool) -> None:
        if text is not None and call.output:
            call.output_differs |= not call.output.agrees_with(text, polled=polled)
        elif text is not None and self.live and not call.after:
            call.waiting += ((text, polled),)

    def differences(self, *, ended: bool, settled: int) -> Iterator[Difference]:
        rewrites = any(call.before and call.after and call.before != call.after for call in self._calls.values())
        for call_id, call in self._calls.items():
            if call.hook_seq is None:
                found = _unhooked_codex_call(call, ended)
            else:
                found = _codex_content_difference(call, rewrites) or self._missing_part(call_id, call, ended, settled)
                if not found and call.before != (call.after or call.before):
                    found = EXPLAINED, "input_rewritten"
            if found:
                yield Difference(*found, call.tool or call.hook_tool, call_id, call.seq)
        yield from self._scripts_not_hooked()

    def _missing_part(self, call_id: str, call: _CodexCall, ended: bool, settled: int) -> tuple[str, str] | None:
        if not call.before:
            return GAP, "attempt_not_hooked"
        if call.inner:
            return None
        uncopied = (call.hook_seq or 0) > settled
        if not call.item and not call.asked:
            return (PENDING, "in_flight") if uncopied else self._without_rows(call_id, call)
        if call.after and call.asked and not call.answered:
            return (PENDING, "in_flight") if uncopied else (GAP, "result_not_in_transcript")
        if call.after or call.has_inner:
            return None
        if not ended and (call.returned or not (call.item or call.answered)):
            return PENDING, "in_flight"
        return (GAP, "result_not_hooked") if call.returned else (EXPLAINED, "result_has_no_hook")

    def _without_rows(self, call_id: str, call: _CodexCall) -> tuple[str, str]:
        """A script's call leaves no item if it was blocked, if the sandbox refused it, or if its kind has none."""
        scripted = call_id.startswith(CODEX_NESTED_ID) and {"", codex_tool_key(call.hook_tool)} & self._script_tools
        has_item = self._has_items and call.after and call.hook_tool.startswith(_CODEX_WITH_ITEMS)
        if not scripted or (has_item and not (self._sandboxed and call.sandbox_refused)):
            return GAP, "call_not_in_transcript"
        return EXPLAINED, "call_left_no_row"

    def _scripts_not_hooked(self) -> Iterator[Difference]:
        """Nothing links a script to its calls, but a call that it surely made must be among those that hooks saw."""
        by_input: Counter[tuple[str, bytes]] = Counter()
        by_tool: Counter[str] = Counter()
        reported: Counter[str] = Counter()  # Calls whose missing hook is already a gap.
        for call in self._calls.values():
            if not call.asked and not call.inner:
                tool = codex_tool_key(call.hook_tool or call.tool)
                by_input[tool, call.before] += 1
                (by_tool if call.before else reported)[tool] += 1
        for script_id, tool, given in self._made:
            if by_tool[tool] > 0 and (not given or by_input[tool, given] > 0):
                by_tool[tool] -= 1
                by_input[tool, given] -= 1
            elif reported[tool] > 0:
                reported[tool] -= 1
            else:
                yield Difference(GAP, "script_not_hooked", "exec", script_id, self._calls[script_id].seq)


def _earlier(earlier: bytes, last: bytes, new: bytes) -> bytes:
    return earlier if last in (b"", new) else sha256(earlier + last).digest()


def _unhooked_codex_call(call: _CodexCall, ended: bool) -> tuple[str, str] | None:
    if call.explained:
        return EXPLAINED, call.explained
    if call.tool in ("exec", "wait", "write_stdin"):
        return None
    if call.item or (call.answered and not call.refused):
        return GAP, "call_not_hooked"
    return (EXPLAINED, "call_never_started") if ended or call.answered else (PENDING, "in_flight")


def _codex_content_difference(call: _CodexCall, rewrites: bool) -> tuple[str, str] | None:
    if call.before and call.earlier_before != call.earlier_asked:
        return GAP, "input_differs"
    if call.asked and call.before:
        asked, hooked = codex_tool_key(call.tool), codex_tool_key(call.hook_tool)
        if call.asked != call.before or not (asked.endswith(hooked) or len(hooked) > _CODEX_LONG_NAME):
            return GAP, "input_differs"
    hooked_input = call.patch_effect if call.item == "FileChange" else call.after or call.before
    if call.ran and call.ran != hooked_input and not call.has_inner:
        # With no hook after the call, a rewrite shows only here. It is believed if the session has others.
        return (EXPLAINED, "input_rewritten") if rewrites and not call.after else (GAP, "input_differs")
    return (GAP, "output_differs") if call.output_differs else None


def _milliseconds(duration: Json) -> float:
    parts: list[Any] = [duration.get("secs"), duration.get("nanos")]
    seconds, nanoseconds = (part if type(part) is int and 0 <= part < 1 << 60 else 0 for part in parts)
    return seconds * 1000 + nanoseconds / 1e6
