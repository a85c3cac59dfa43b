"""Conversations saved as lists of chat messages, as evaluation and fine-tuning files have them."""

from __future__ import annotations

from keelmark.events.event import Json, Sighting, text_field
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
