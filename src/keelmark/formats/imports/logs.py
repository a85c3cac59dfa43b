"""Reads saved chats and Gemini CLI's telemetry as canonical events."""

from __future__ import annotations

from keelmark.agents.coding_agent import stated_time, text_blocks
from keelmark.events.event import IMPORT_VIEW, Json, Sighting, object_field, objects_in, parsed_if_json, text_field
from keelmark.formats.imports.dialogue import Moment, parts_of_messages
from keelmark.formats.imports.file_source import FileSource, file_capabilities
from keelmark.proof.record import Record


class Chat(FileSource):
    """Reads conversations saved as lists of chat messages, as evaluation and fine-tuning files have them."""

    name = "chat"
    capabilities = file_capabilities(
        ("messages_only", "It holds the final list of messages: no times, retries, or messages that were dropped."),
    )

    def read_object(self, record: Record, value: Json) -> list[Sighting]:
        at = Moment(record.seq, record.time)
        parts = parts_of_messages(value.get("system"), "system") + parts_of_messages(value.get("messages"), "user")
        system = "\n".join(part.content for part in parts if part.kind == "system")
        config = {"model": text_field(value, "model"), "system_prompt": system, "tools": value.get("tools")}
        self.dialogue.configure(at, config)
        self.dialogue.history([(at, part) for part in parts if part.kind not in ("system", "thinking")], {})
        return []


# The client logs `accept` both when a person allowed a call and when nobody was asked.
_TELEMETRY_DECISIONS = {
    "accept": ("allowed", "unknown"),
    "auto_accept": ("allowed", "rule"),
    "modify": ("rewritten", "user"),
    "reject": ("denied", "user"),
}


class GeminiTelemetry(FileSource):
    """Reads Gemini CLI's telemetry file: log records, spans and metrics as its OpenTelemetry SDK holds them."""

    name = "gemini-telemetry"
    capabilities = file_capabilities(
        ("approvals", "The log says `accept` whether a person or a rule allowed a call."),
        ("tool_output", "The log of a call has the length of its result, and not the result."),
        ("prompts_off", "With telemetry.logPrompts off, prompts and replies are left out."),
    )

    def read_object(self, record: Record, value: Json) -> list[Sighting]:
        fields = object_field(value, "attributes")
        name = text_field(fields, "event.name")
        if name == "gemini_cli.tool_call":
            events = _telemetry_call(f"log-{record.seq}", fields)
        elif name == "gemini_cli.user_prompt":
            events = [("message", {"role": "user", "text": text_field(fields, "prompt")})]
        elif name == "gemini_cli.api_response":
            events = [("llm.response", _telemetry_reply(fields))]
        elif name == "gemini_cli.config":
            events = [("config", {each: fields.get(each) for each in ("model", "approval_mode", "mcp_servers")})]
        elif name == "gemini_cli.chat_compression":
            events = [("compaction", {})]
        else:
            events = [("other", {"type": name or text_field(value, "name") or "metrics"})]
        sightings = [Sighting(record, IMPORT_VIEW, kind, data) for kind, data in events]
        for sighting in sightings:
            sighting.time = stated_time(text_field(fields, "event.timestamp")) or record.time
        return sightings


def _telemetry_call(call_id: str, fields: Json) -> list[tuple[str, Json]]:
    named = {"tool": text_field(fields, "function_name"), "call_id": call_id}
    events = [("tool.call", {**named, "input": parsed_if_json(fields.get("function_args"))})]
    logged = text_field(fields, "decision")
    if logged:
        decision, by = _TELEMETRY_DECISIONS.get(logged, (logged, "unknown"))
        # With nobody at the terminal, only a rule can have decided.
        by = "rule" if fields.get("interactive") is False else by
        events.append(("approval", {"decision": decision, "by": by, "logged_as": logged, **named}))
    outcome = {"output": fields.get("error"), "error": fields.get("success") is not True}
    return [*events, ("tool.result", {**named, **outcome, "output_chars": fields.get("content_length")})]


def _telemetry_reply(fields: Json) -> Json:
    chunks, texts = parsed_if_json(fields.get("response_text")), []
    for chunk in objects_in(chunks if isinstance(chunks, list) else [chunks]):
        for candidate in objects_in(chunk.get("candidates"))[:1]:
            parts = objects_in(object_field(candidate, "content").get("parts"))
            texts += text_blocks([part for part in parts if not part.get("thought")])
    usage = {"input_tokens": fields.get("input_token_count"), "output_tokens": fields.get("output_token_count")}
    text = chunks if isinstance(chunks, str) else "".join(texts)
    return {"model": text_field(fields, "model"), "text": text, "usage": usage}
