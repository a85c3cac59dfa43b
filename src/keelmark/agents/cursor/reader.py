"""Cursor: hook payloads and transcript rows, as canonical events.

Its transcript has no ids, results or times, and other names for tools and arguments, so it cannot
check the hooks. A reply or a call is shown only where no hook gives that kind of event.
"""

from __future__ import annotations

from keelmark.agents.coding_agent import CodingAgent, prompt_sighting, start_sighting, text_blocks
from keelmark.events.bookkeeping import unreadable_import
from keelmark.events.event import HOOK, IMPORT_VIEW, TRANSCRIPT, Json, Sighting, object_field, objects_in, text_field
from keelmark.events.source import Capabilities
from keelmark.proof.record import Record


class Cursor(CodingAgent):
    name = "cursor"
    capabilities = Capabilities(
        live_capture=True,
        has_ground_truth=False,
        stable_ids=False,
        view="partial",
        blind_spots=(
            ("no_second_record", "Cursor's transcript has no call ids or results, so a lost hook goes unnoticed."),
            ("unfinished_calls", "A call is recorded when it ends. One that was running at a crash is not."),
            ("subagents", "A subagent's calls form a session of their own, which does not name its parent."),
            ("cloud_agents", "Cloud agents and Tab completions do not run these hooks."),
        ),
    )
    rows_have_ids = False

    def __init__(self, session_id: str) -> None:
        super().__init__(session_id)
        self._hooked_kinds: set[str] = set()

    def read(self, record: Record) -> list[Sighting]:
        if record.kind == "unreadable":
            return [unreadable_import(record)]
        if record.kind != "event":
            return super().read(record)
        hook = record.json()  # From a log of payloads, so not captured live.
        name = text_field(hook, "hook_event_name") if isinstance(hook, dict) else ""
        sightings = self.read_hook(record, name, hook) if name else []
        for sighting in sightings:
            sighting.view = IMPORT_VIEW
        return sightings or [Sighting(record, IMPORT_VIEW, "other", {"type": name})]

    def read_hook(self, record: Record, name: str, hook: Json) -> list[Sighting]:
        # Through Claude Code's settings, an event may come under Claude Code's spelling.
        sightings = _read_cursor_hook(record, name[0].lower() + name[1:], hook)
        self._hooked_kinds.update(sighting.kind for sighting in sightings if sighting.kind != "message")
        return sightings

    def read_row(self, record: Record, file: str, row: Json) -> list[Sighting]:
        content = object_field(row, "message").get("content")
        text, sightings = "\n".join(text_blocks(content)), []
        if row.get("role") == "user":
            typed = text.partition("<user_query>")[2].rpartition("</user_query>")[0].strip()
            sightings.append(prompt_sighting(record, TRANSCRIPT, typed or text))
        elif text:
            sightings.append(Sighting(record, TRANSCRIPT, "llm.response", {"text": text}))
        for number, block in enumerate(objects_in(content)):
            if block.get("type") == "tool_use":
                call_id = f"row-{record.seq}-{number}"
                call = {"tool": text_field(block, "name"), "call_id": call_id, "input": block.get("input")}
                sightings.append(Sighting(record, TRANSCRIPT, "tool.call", call))
        return [sighting for sighting in sightings if sighting.kind not in self._hooked_kinds]


def _read_cursor_hook(record: Record, name: str, hook: Json) -> list[Sighting]:
    if name in ("preToolUse", "postToolUse", "postToolUseFailure"):
        return _read_cursor_tool(record, name, hook)
    if name == "sessionStart":
        roots = hook.get("workspace_roots")
        return [start_sighting(record, "startup", str(roots[0]) if isinstance(roots, list) and roots else "")]
    if name in ("beforeSubmitPrompt", "userPromptSubmit"):
        return [prompt_sighting(record, HOOK, text_field(hook, "prompt"))]
    if name == "sessionEnd":
        kind, data = "session.end", {"reason": text_field(hook, "reason")}
    elif name == "afterAgentResponse":
        kind, data = "llm.response", {"text": text_field(hook, "text"), "model": text_field(hook, "model")}
    elif name == "preCompact":
        kind, data = "compaction", {"trigger": text_field(hook, "trigger")}
    elif name in ("subagentStart", "subagentStop"):
        kind = "agent.start" if name == "subagentStart" else "agent.end"
        data = {field: text_field(hook, field) for field in ("task", "summary")}
        data["agent_type"] = text_field(hook, "subagent_type")
    else:  # The shell, file and MCP events repeat the three for tools.
        return []
    return [Sighting(record, HOOK, kind, data)]


def _read_cursor_tool(record: Record, name: str, hook: Json) -> list[Sighting]:
    call_id = text_field(hook, "tool_use_id") or f"hook-{record.seq}"
    named: Json = {"tool": text_field(hook, "tool_name"), "call_id": call_id}
    done, failed = name != "preToolUse", name == "postToolUseFailure"
    sightings = [Sighting(record, HOOK, "tool.call", {**named, "input": hook.get("tool_input")}, call_id, done)]
    if hook.get("failure_type") == "permission_denied":
        sightings.append(Sighting(record, HOOK, "approval", {"decision": "denied", **named}))
    if done:
        output = hook.get("error_message" if failed else "tool_output")
        sightings.append(Sighting(record, HOOK, "tool.result", {**named, "output": output, "error": failed}))
    return sightings
