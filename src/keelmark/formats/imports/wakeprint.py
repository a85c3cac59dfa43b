"""wakeprint traces, as canonical events."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from keelmark.events.event import Json, Sighting, object_field, text_field
from keelmark.formats.imports.dialogue import (
    DialogueCall,
    Moment,
    first_present,
    parts_of_messages,
    parts_of_said,
    time_of_epoch,
)
from keelmark.formats.imports.file_source import FileSource, file_capabilities
from keelmark.formats.sdk.messages import said_in_reply
from keelmark.proof.record import Record


class Wakeprint(FileSource):
    name = "wakeprint"
    capabilities = file_capabilities(
        ("unsigned_chain", "The trace's chain is unsigned, so anyone could have rewritten or shortened it."),
        ("no_call_ids", "Results carry no call id, so each is paired with the latest open call of its tool."),
        ("lost_model_calls", "wakeprint leaves out failed model calls, and the tool calls in a stream."),
    )

    def __init__(self, session_id: str) -> None:
        super().__init__(session_id)
        self._open: dict[tuple[str, str], list[DialogueCall]] = defaultdict(list)
        self._time = ""

    def read_object(self, record: Record, value: Json) -> list[Sighting]:
        if record.kind != "row":
            return [Sighting(record, "", "other", {"type": record.kind, "content": value})]
        self._time = max(self._time, time_of_epoch(value.get("ts")))
        at, kind, payload = Moment(record.seq, self._time), text_field(value, "type"), object_field(value, "payload")
        if kind == "session_start":
            self.dialogue.add(
                at, "session.start", {"name": text_field(value, "name"), "metadata": value.get("metadata")}
            )
        elif kind == "session_end":
            self.dialogue.add(
                at, "session.end", {"reason": text_field(payload, "status"), "error": payload.get("error")}
            )
        elif kind == "config_snapshot":
            self.dialogue.configure(at, payload)
        elif kind == "llm_request":
            self._request(at, text_field(payload, "provider"), object_field(payload, "request"))
        elif kind == "llm_response":
            self._reply(at, payload)
        elif kind in ("tool_call", "tool_result", "tool_error"):
            self._tool(at, kind, payload)
        else:
            self.dialogue.add(at, "other", {"type": kind, "content": value.get("payload")})
        return []

    def _request(self, at: Moment, provider: str, request: Json) -> None:
        parts = parts_of_messages(first_present(request, "system", "instructions"), "system")
        parts += parts_of_messages(first_present(request, "messages", "input"), "user")
        data = {"provider": provider, "model": text_field(request, "model")}
        self.dialogue.request(at, [(at, part) for part in parts], request.get("tools"), data)

    def _reply(self, at: Moment, payload: Json) -> None:
        response = object_field(payload, "response")
        parts = parts_of_said(said_in_reply(response))
        parts = parts or parts_of_messages(text_field(response, "text") or text_field(payload, "response"), "assistant")
        data = {"model": text_field(response, "model"), "usage": response.get("usage")}
        if payload.get("error"):
            data["error"] = payload["error"]
        self.dialogue.reply(at, parts, data)

    def _tool(self, at: Moment, kind: str, payload: Json) -> None:
        tool = text_field(payload, "tool")
        running = self._open[tool, repr(payload.get("rpc_id"))]
        if kind == "tool_call":
            running.append(self.dialogue.run(at, tool, "", _wakeprint_input(payload)))
            return
        output = payload.get("result" if kind == "tool_result" else "error")
        failed = kind == "tool_error" or (isinstance(output, dict) and output.get("isError") is True)
        if running:
            self.dialogue.ended(at, running.pop(), output, failed)
        else:
            self.dialogue.add(at, "tool.result", {"tool": tool, "call_id": "", "output": output, "error": failed})


def _wakeprint_input(payload: Json) -> Any:
    """Positional arguments have no names, so they go under one that no keyword can have."""
    named = object_field(payload, "kwargs")
    return {"*args": payload["args"], **named} if payload.get("args") else named
