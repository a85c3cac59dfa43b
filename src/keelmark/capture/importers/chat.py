"""Conversations saved as `{"messages": [...]}`, one on each line."""

from __future__ import annotations

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from keelmark.capture.importers.importer import Importer, Piece, unreadable, verbatim
from keelmark.capture.importers.input_file import InputFile
from keelmark.sources.events import objects_in, text_field

MIN_ID_CHARS = 8  # A shorter id is likely a row number, which another file uses too.


class ChatImporter(Importer):
    name = "chat"
    title = 'a file of conversations, each {"messages": [{"role": ...}]}'

    def recognises(self, file: InputFile) -> bool:
        return any(map(_is_conversation, file.first_objects))

    def pieces(self, file: InputFile) -> Iterator[Piece]:
        for document in file.documents():
            if not _is_conversation(document.value):
                yield from unreadable(self.unassigned, document)
                continue
            name = text_field(document.value, "id")
            if len(name) < MIN_ID_CHARS:
                name = sha256(ascii(document.value).encode()).hexdigest()[:16]
            yield verbatim(f"chat-{name}", "row", document, "conversation")


def _is_conversation(value: Any) -> bool:
    return isinstance(value, dict) and any("role" in message for message in objects_in(value.get("messages")))
