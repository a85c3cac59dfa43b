"""How Codex's calls are compared: what the model asked for, what the hooks saw, and the items that say what ran."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from keelmark.agents.codex.content import (
    CODEX_NESTED_ID,
    HookedOutput,
    codex_input,
    codex_item,
    codex_output,
    codex_tool_key,
    effect_of_changes,
    effect_of_patch,
)
from keelmark.agents.codex.script import first_call_of, tools_named_in, yield_times_in
from keelmark.agents.coding_agent import text_blocks
from keelmark.agents.rules import (
    ANSWER,
    ATTEMPT,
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
from keelmark.events.event import HOOK, Json, Sighting, object_field, text_field

_CODEX_HOOKLESS = ("web_search", "tool_search", "image_generation")
_CODEX_CONTROL = ("exec", "wait", "write_stdin")  # These run a script or attend to a command, and fire no hook.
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


class CodexRules(Rules):
    """Every form is an input: as the model `asked`, as the hooks saw it before and after the call, and as it `ran`."""

    explanations = (
        Explanation("call_not_hooked", "inherited_call", when="inherited"),
        Explanation("call_not_hooked", "typed_input", when="typed"),
        Explanation("call_not_hooked", "call_has_no_hook", when="hookless"),
        Explanation("call_not_hooked", NO_DIFFERENCE, when="control"),
        Explanation("call_not_hooked", IN_FLIGHT, unless="item answer ended"),
        Explanation("call_not_hooked", "call_never_started", unless="item answer"),
        Explanation("call_not_hooked", "call_never_started", when="refused", unless="item"),
        # With no hook after the call, a rewrite shows only in its item. It is believed if the session has others.
        Explanation("input_differs", "input_rewritten", when="rewrites", unless="return request_differs"),
        Explanation("call_not_in_transcript", NO_DIFFERENCE, unless="attempt"),  # The missing hook is listed instead.
        Explanation("call_not_in_transcript", NO_DIFFERENCE, when="child"),
        Explanation("call_not_in_transcript", "call_left_no_row", when="scripted", unless="item_due"),
        Explanation("result_not_in_transcript", NO_DIFFERENCE, unless="attempt"),
        Explanation("result_not_in_transcript", NO_DIFFERENCE, unless="asked"),
        Explanation("result_not_in_transcript", NO_DIFFERENCE, when="child"),
        Explanation("result_not_hooked", NO_DIFFERENCE, when="child"),
        Explanation("result_not_hooked", NO_DIFFERENCE, when="parent"),
        Explanation("result_not_hooked", IN_FLIGHT, when="returned", unless="ended"),
        Explanation("result_not_hooked", IN_FLIGHT, unless="item answer ended"),
        Explanation("result_not_hooked", "result_has_no_hook", unless="returned"),
    )

    def __init__(self) -> None:
        self._calls: dict[str, ComparedCall] = {}
        self._hook_tools: dict[str, str] = {}  # By call, as are the next three.
        self._outputs: dict[str, HookedOutput] = {}
        self._waiting: dict[str, list[tuple[str, bool]]] = {}  # Outputs in the rollout that came before the hook's.
        self._first_calls: dict[str, tuple[str, str | None] | None] = {}  # Of scripts that have not returned.
        self._polls = self._has_items = self._sandboxed = False
        self._rewritten: set[str] = set()  # The calls whose two hooks saw different inputs.
        self._yield_ms = _CODEX_YIELD_MS
        self._script_tools: set[str] = set()
        self._running: dict[str, set[str]] = {}  # By agent: the scripts and waits that have not returned.
        self._made: list[tuple[ComparedCall, str, bytes]] = []  # A script, and the tool and input of its sure call.
        self._ordinals: dict[str, int] = {}  # By file: that of its latest row.
        self._holes: list[Difference] = []

    def normalise(self, call: ComparedCall, sighting: Sighting, raw: Json) -> None:
        self._calls[call.id] = call
        call.note(inherited="inherited_from" in sighting.data)
        if sighting.view == HOOK:
            self._see_hook(call, sighting, raw)
        elif sighting.exact:
            (self._see_request if sighting.kind == "tool.call" else self._see_answer)(call, sighting.data)
        else:
            kind, _, item = codex_item(object_field(raw, "payload"))
            if sighting.kind == "tool.call":
                self._see_run(call, sighting.data, kind)
            else:
                self._see_outcome(call, sighting.data, item if kind == "CommandExecution" else None)

    def _see_hook(self, call: ComparedCall, sighting: Sighting, hook: Json) -> None:
        tool, given, parent = sighting.data["tool"], hook.get("tool_input"), text_field(hook, "parent_tool_use_id")
        self._hook_tools[call.id] = tool
        if REQUEST not in call:
            call.tool = tool
        if parent and parent in self._calls:  # A patch that was written as a shell command.
            call.add("child")
            self._calls[parent].add("parent")
        if tool == "apply_patch" and isinstance(given, dict):
            call.add("patch", effect_of_patch(text_field(given, "command")))
        call.add(ATTEMPT if sighting.kind == "tool.call" else RETURN, codex_input(tool, given))
        is_rewritten = ATTEMPT in call and RETURN in call and call.last(ATTEMPT) != call.last(RETURN)
        (self._rewritten.add if is_rewritten else self._rewritten.discard)(call.id)
        if sighting.kind == "tool.result":
            waiting = self._waiting.pop(call.id, [])
            if (text := codex_output(sighting.data["output"], headed=tool != "Bash")) is not None:
                output = self._outputs[call.id] = HookedOutput(text)
                call.set("sandbox_refused", _CODEX_SANDBOX_WORDS.search(text.lower()))
                call.note(output_differs=not all(output.agrees_with(each, polled=flag) for each, flag in waiting))

    def _see_request(self, call: ComparedCall, request: Json) -> None:
        tool, given = request["tool"], request["input"]
        call.tool = tool
        call.add(REQUEST)
        call.add("asked", codex_input(tool, given))
        call.note(hookless=tool in _CODEX_HOOKLESS)
        if tool in ("exec", "wait"):
            self._running.setdefault(request.get("agent", ""), set()).add(call.id)
        if tool == "exec" and isinstance(given, str):
            named = tools_named_in(given)
            self._script_tools.update(map(codex_tool_key, named))
            self._polls |= "write_stdin" in named or "" in named
            self._yield_ms = min([self._yield_ms, *yield_times_in(given)])
            self._has_items |= "has_items" in call
            self._sandboxed |= "sandboxed" in call
            self._first_calls[call.id] = first_call_of(given)
        elif tool == "write_stdin":
            self._polls = True
            call.note(typed=isinstance(given, dict) and (given.get("chars") or "script" in given))

    def _see_answer(self, call: ComparedCall, answer: Json) -> None:
        output = answer["output"]
        text = "\n".join(text_blocks(output)[:2])
        call.add(ANSWER)
        call.set("refused", _CODEX_REFUSED.match(text))
        self._running.get(answer.get("agent", ""), set()).discard(call.id)
        if first_call := self._first_calls.pop(call.id, None):
            tool, literal = first_call
            if tool.startswith(_CODEX_ALWAYS_HOOKED) and "inherited" not in call and _CODEX_CALL_WAS_MADE.search(text):
                self._made.append((call, codex_tool_key(tool), b"" if literal is None else codex_input(tool, literal)))
        elif call.tool == "exec_command":
            header = text[:200].partition("\nOutput:")[0]
            call.set("background", "\nProcess running with" in header)
            if "\nProcess exited with" in header:
                call.add("returned")
                self._compare_output(call, codex_output(output, headed=True))
        elif isinstance(output, str) and not call.tool.startswith(("mcp__", *_CODEX_CONTROL)):
            self._compare_output(call, codex_output(output, headed=True))

    def _see_run(self, call: ComparedCall, run: Json, kind: str) -> None:
        if REQUEST not in call:
            call.tool = run["tool"]
        call.note(request=kind, item=kind)
        call.set("changed_files", kind == "FileChange")
        if kind == "FileChange":
            call.add("ran", effect_of_changes(object_field(run["input"], "changes")))
        elif kind in ("CommandExecution", "McpToolCall"):
            call.add("ran", codex_input(run["tool"], run["input"]))

    def _see_outcome(self, call: ComparedCall, outcome: Json, command: Json | None) -> None:
        if command is None:
            call.note(returned=not outcome["error"])
        else:
            call.note(hookless=command.get("source") in ("user_shell", "unified_exec_interaction"))
            if "asked" not in call:  # No script waited for it, or the wait can have run out.
                took, unawaited = _milliseconds(command), not self._running.get(outcome.get("agent", ""))
                call.set("background", unawaited or (took > 1 and took + _CODEX_UNTIMED_MS >= self._yield_ms))
            call.note(returned=command.get("exit_code") not in (None, -1) and "background" not in call)
        if "ran" in call:
            polled = command is not None and "background" in call and self._polls
            self._compare_output(call, codex_output(outcome["output"], headed=False), polled=polled)

    def _compare_output(self, call: ComparedCall, text: str | None, *, polled: bool = False) -> None:
        if text is not None and call.id in self._outputs:
            call.note(output_differs=not self._outputs[call.id].agrees_with(text, polled=polled))
        elif text is not None and self.live and RETURN not in call:
            self._waiting.setdefault(call.id, []).append((text, polled))

    def judge(self, call: ComparedCall) -> dict[str, object]:
        hook_tool = self._hook_tools.get(call.id, "")
        hook_key = codex_tool_key(hook_tool)
        same_tool = codex_tool_key(call.tool).endswith(hook_key) or len(hook_key) > _CODEX_LONG_NAME
        attempts, asked = call.every(ATTEMPT), call.every("asked")
        request_differs = attempts and ((attempts != asked or not same_tool) if asked else len(attempts) > 1)
        hooked = call.last("patch") if "changed_files" in call else call.last(RETURN) or call.last(ATTEMPT)
        # A script's call leaves no item if it was blocked, if the sandbox refused it, or if its kind has none.
        has_item = self._has_items and RETURN in call and hook_tool.startswith(_CODEX_WITH_ITEMS)
        return {
            "request_differs": request_differs,
            "input_differs": request_differs or ("ran" in call and call.last("ran") != hooked and "parent" not in call),
            "rewritten": call.id in self._rewritten,
            "rewrites": self._rewritten,
            "control": call.tool in _CODEX_CONTROL,
            "scripted": call.id.startswith(CODEX_NESTED_ID) and {"", hook_key} & self._script_tools,
            "item_due": has_item and not (self._sandboxed and "sandbox_refused" in call),
        }

    def see_row(self, file: str, row: Json, seq: int) -> None:
        if type(ordinal := row.get("ordinal")) is int:
            # A fork's first row goes on from its parent's last, so a file may start at any number.
            if ordinal > self._ordinals.get(file, ordinal) + 1:
                reason = f"The numbers of the rows of {file} skip some, so those rows were cut or lost."
                self._holes.append(Difference(GAP, "row_missing", reason, None, seq))
            self._ordinals[file] = ordinal

    def other_differences(self, calls: Iterable[ComparedCall], settled: int) -> Iterator[Difference]:
        """Nothing links a script to its calls, but a call that it surely made must be among those that hooks saw."""
        by_input: Counter[tuple[str, bytes]] = Counter()
        by_tool: Counter[str] = Counter()
        reported: Counter[str] = Counter()  # Calls whose missing hook is already a gap.
        for call in calls:
            if "asked" not in call and "child" not in call:
                tool = codex_tool_key(self._hook_tools.get(call.id) or call.tool)
                by_input[tool, call.last(ATTEMPT)] += 1
                (by_tool if ATTEMPT in call else reported)[tool] += 1
        for script, tool, given in self._made:
            if by_tool[tool] > 0 and (not given or by_input[tool, given] > 0):
                by_tool[tool] -= 1
                by_input[tool, given] -= 1
            elif reported[tool] > 0:
                reported[tool] -= 1
            else:
                reason = f"The exec call {script.id} is a script whose first call no hook saw."
                yield Difference(GAP, "script_not_hooked", reason, script.id, script.seq)
        yield from self._holes


def _milliseconds(command: Json) -> float:
    parts: list[Any] = [object_field(command, "duration").get(unit) for unit in ("secs", "nanos")]
    seconds, nanoseconds = (part if type(part) is int and 0 <= part < 1 << 60 else 0 for part in parts)
    return seconds * 1000 + nanoseconds / 1e6
