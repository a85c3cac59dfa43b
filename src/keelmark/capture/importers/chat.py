"""Conversations saved as `{"messages": [...]}`, or as a bare array of messages, one after another."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterator
from hashlib import sha256
from itertools import groupby
from typing import Any

from keelmark.capture.importers.documents import Document
from keelmark.capture.importers.importer import Importer, Piece, unreadable, verbatim
from keelmark.capture.importers.input_file import InputFile
from keelmark.events.event import objects_in, text_field

MIN_ID_CHARS = 8  # A shorter id is likely a row number, which another file uses too.


class ChatImporter(Importer):
    name = "chat"
    title = 'a file of conversations, each {"messages": [{"role": ...}]}'

    def recognises(self, file: InputFile) -> bool:
        if file.opening.removeprefix(BOM_UTF8).lstrip().startswith(b"[") and any(map(_is_message, file.first_objects)):
            return True
        return any(map(_is_conversation, file.first_objects))

    def pieces(self, file: InputFile) -> Iterator[Piece]:
        for document in _with_arrays_whole(file.documents()):
            if not _is_conversation(document.value):
                yield from unreadable(self.unassigned, document)
                continue
            name = text_field(document.value, "id")
            if len(name) < MIN_ID_CHARS:
                name = sha256(ascii(document.value).encode()).hexdigest()[:16]
            yield verbatim(f"chat-{name}", "row", document, "conversation")


def _with_arrays_whole(documents: Iterator[Document]) -> Iterator[Document]:
    """An array comes as its items, which all have its line. Those that are messages make one conversation."""
    for line, group in groupby(documents, lambda document: document.line):
        items = list(group)
        if items[0].reserialised and any(_is_message(item.value) for item in items):
            data = b'{"messages":[%b]}' % b",".join(item.data for item in items)
            yield Document(line, data, {"messages": [item.value for item in items]}, reserialised=True)
        else:
            yield from items


def _is_message(value: dict[str, Any]) -> bool:
    return "role" in value and "content" in value and "messages" not in value


def _is_conversation(value: Any) -> bool:
    return isinstance(value, dict) and any("role" in message for message in objects_in(value.get("messages")))
