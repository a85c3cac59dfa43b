"""Logs of coding agents that mix sessions: Gemini CLI's telemetry file, and saved hook payloads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from keelmark.agents.client import Agent
from keelmark.capture.importers.importer import Importer, Piece, text_in, unreadable, verbatim
from keelmark.capture.importers.input_file import InputFile
from keelmark.events.event import object_field, text_field


class GeminiTelemetryImporter(Importer):
    """Its sessions stand beside those that hooks recorded, so that an import cannot change their grade."""

    name = "gemini-telemetry"
    title = "a Gemini CLI telemetry file"

    def recognises(self, file: InputFile) -> bool:
        return any(_resource_of(value).get("service.name") == "gemini-cli" for value in file.first_objects)

    def pieces(self, file: InputFile) -> Iterator[Piece]:
        session = self.unassigned
        for document in file.documents():
            value = document.value
            if not isinstance(value, dict):
                named = text_in(document.data, "session.id")
                yield from unreadable(f"{self.name}-{named}" if named else session, document)
                continue
            fields = object_field(value, "attributes")
            named = text_field(fields, "session.id") or text_field(fields, "gen_ai.conversation.id")
            named = named or text_field(_resource_of(value), "session.id")
            session = f"{self.name}-{named}" if named else self.unassigned
            yield verbatim(session, "row", document, str(value.get("_hrTime") or value.get("startTime")))


class HookLogImporter(Importer):
    """Takes the saved hook payloads of an agent that marks them as its own."""

    def __init__(self, agent: Agent) -> None:
        self.name, self.title = agent.name, f"a log of {agent.title} hook payloads"
        self._marker, self._session_fields = agent.hook_facts.marker, agent.hook_facts.session_fields

    def recognises(self, file: InputFile) -> bool:
        return any(self._marker in value and "hook_event_name" in value for value in file.first_objects)

    def pieces(self, file: InputFile) -> Iterator[Piece]:
        for document in file.documents():
            hook = document.value
            if isinstance(hook, dict) and text_field(hook, "hook_event_name"):
                session = next(filter(None, (text_field(hook, name) for name in self._session_fields)), self.unassigned)
                key = " ".join(text_field(hook, name) for name in ("generation_id", "hook_event_name", "tool_use_id"))
                yield verbatim(session, "event", document, key)
            else:
                yield from unreadable(text_in(document.data, self._session_fields[0]) or self.unassigned, document)


def _resource_of(value: dict[str, Any]) -> dict[str, Any]:
    pairs = object_field(value, "resource").get("_rawAttributes")
    pairs = pairs if isinstance(pairs, list) else []
    return {str(pair[0]): pair[1] for pair in pairs if isinstance(pair, list) and len(pair) == 2}
