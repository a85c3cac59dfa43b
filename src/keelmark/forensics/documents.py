"""Turns events into documents: the text of one event, who wrote it, and the way back to its fields."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from keelmark.forensics.decoding import View, views_of
from keelmark.forensics.hiding import Secrets
from keelmark.forensics.results import AGENT, DESCRIPTION, MODEL, RESULT, SUMMARY, SYSTEM, USER, FieldPath, Place
from keelmark.proof.lazy import lazy_pattern
from keelmark.sources.events import Event, text_field

FIELD_BREAK = "\0"

_MESSAGE_ROLES = {
    "user": USER, "system": SYSTEM, "developer": SYSTEM, "agent": AGENT, "summary": SUMMARY,
    "assistant": MODEL, "model": MODEL, "tool": RESULT, "function": RESULT,
}  # fmt: skip
_RELAYED_BY_CLIENT = ("<task-notification>", "<subagent_notification>", "<teammate-message")
_COMMAND_OUTPUT = ("<bash-stdout>", "<bash-stderr>")
_DELEGATION = lazy_pattern(r"(?i)task|agent|taskoutput|wait|\w*(spawn|wait|invoke|call|run|ask|sub)_?agent|delegate\w*")
_MEDIA = ("image", "audio", "input_image", "image_url", "base64")


class _Layout(NamedTuple):
    starts: list[int]
    fields: list[tuple[FieldPath, bool]]
    numbers: dict[tuple[FieldPath, bool], int]


class Document:
    """`text` is the event's strings, keys and numbers under `names`, joined by FIELD_BREAK."""

    __slots__ = (
        "_fields", "_shown", "_views", "agent", "call", "event", "names", "order", "result", "role", "secrets",
        "session", "text",
    )  # fmt: skip

    def __init__(
        self, session: str, order: int, event: Event, role: str, names: tuple[str, ...], secrets: Secrets
    ) -> None:
        self.secrets = secrets
        self._shown: str | None = None
        self._views: list[View] | None = None
        self.session = session
        self.order = order
        self.event = event
        self.role = role
        self.names = names
        self.agent = text_field(event.data, "agent")
        self.call: Document | None = None  # Of a result.
        self.result: Document | None = None  # Of a call.
        self._fields: _Layout | None = None
        texts: list[str] = []
        for name in names:
            value = event.data.get(name)
            if type(value) is str:
                texts.append(value)
            elif type(value) is dict and "type" not in value and set(map(type, value.values())) == {str}:
                texts += chain.from_iterable(value.items())  # The usual shape of arguments, quickly.
            elif value is not None:
                texts += [text for _, text, _ in fields_of(value, ())]
        self.text = FIELD_BREAK.join(texts)

    @property
    def tool(self) -> str:
        return text_field(self.event.data, "tool")

    @property
    def shown(self) -> str:
        """`text` with its secrets masked. Whatever is cited is cut from this, as a cut secret is not recognised."""
        if self._shown is None:
            self._shown = self.secrets.hidden(self.text, self.views())
        return self._shown

    def views(self) -> list[View]:
        if self._views is None:
            self._views = views_of(self.text)
        return self._views

    def _layout(self) -> _Layout:
        """It takes more memory than the text, so only a long document keeps it."""
        if self._fields is None:
            layout = _Layout([0], [], {})
            for name in self.names:
                for path, text, in_key in fields_of(self.event.data.get(name), (name,)):
                    layout.numbers[path, in_key] = len(layout.fields)
                    layout.fields.append((path, in_key))
                    layout.starts.append(layout.starts[-1] + len(text) + 1)
            if len(self.text) < 4096:
                return layout
            self._fields = layout
        return self._fields

    def field_at(self, position: int) -> tuple[FieldPath, int, int, bool]:
        """The path of the field that holds a position in `text`, its start and end, and whether it is a key."""
        if self.text is self.event.data.get(self.names[0]):
            return self.names[:1], 0, len(self.text), False
        starts, fields, _ = self._layout()
        number = bisect_right(starts, position) - 1
        return fields[number][0], starts[number], starts[number + 1] - 1, fields[number][1]

    def span_of(self, path: FieldPath, in_key: bool = False) -> tuple[int, int]:
        """Where a field lies in `text`."""
        starts, _, numbers = self._layout()
        if (path, in_key) not in numbers:  # One of its keys holds a secret.
            numbers = {(self._masked(each), is_key): number for (each, is_key), number in numbers.items()}
        number = numbers[path, in_key]
        return starts[number], starts[number + 1] - 1

    def _masked(self, path: FieldPath) -> FieldPath:
        mask = self.secrets.mask
        return path if mask is str else tuple(mask(part) if isinstance(part, str) else part for part in path)

    def place(self, start: int, end: int) -> Place:
        """Cites a span of `text`, as far as it lies in one field."""
        path, first, last, in_key = self.field_at(start)
        return self.cite(path, start - first, self.shown[start : min(end, last)], in_key)

    def cite(self, path: FieldPath = (), start: int = 0, text: str = "", in_key: bool = False) -> Place:
        event, tool, mask = self.event, self.tool, self.secrets.mask
        if self.role == DESCRIPTION and path[:1] == ("tools",) and len(path) > 1:
            tool = _name_of_tool(event.data["tools"][path[1]]) or str(path[1])
        return Place(
            self.session, event.seq, event.kind, self.role, mask(text_field(event.data, "call_id")) or None,
            mask(tool) or None, mask(self.agent), tuple(event.records), self._masked(path), start, start + len(text),
            text, in_key,
        )  # fmt: skip


def fields_of(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, str, bool]]:
    """Each string, number and key in a JSON value, in order, as (path, text, is a key)."""
    waiting = [(path, value, False)]
    while waiting:  # Not recursive, as recorded JSON may be nested to any depth.
        path, value, is_key = waiting.pop()
        kind = type(value)
        if kind is str:
            yield path, value, is_key
        elif kind is dict:
            if value.get("type") == "text" and len(value) == 2 and "text" in value:
                waiting.append(((*path, "text"), value["text"], False))
                continue
            media = value.get("type") in _MEDIA
            for key in reversed(value):
                if not (media and key in ("data", "source", "image_url")):
                    inner = (*path, key)
                    waiting += (inner, value[key], False), (inner, key, True)
        elif kind is list:
            waiting += [((*path, number), value[number], False) for number in range(len(value) - 1, -1, -1)]
        elif kind is int or kind is float:
            yield path, repr(value), False


def _name_of_tool(tool: Any) -> str:
    if not isinstance(tool, dict):
        return ""
    function = tool.get("function")
    return text_field(function if isinstance(function, dict) else tool, "name")


def read_documents(session: str, events: Iterable[Event], secrets: Secrets) -> list[Document]:
    documents: list[Document] = []
    open_calls: dict[str, Document] = {}  # Ids can recur, so a result answers the latest call.
    configs: set[str] = set()
    for event in events:
        for role, names in _parts(event):
            document = Document(session, len(documents), event, role, names, secrets)
            if event.kind == "tool.call":
                open_calls[text_field(event.data, "call_id")] = document
            elif event.kind == "tool.result":
                if call := open_calls.get(text_field(event.data, "call_id")):
                    document.call, call.result = call, document
            elif not document.text or document.text in configs:
                continue
            elif event.kind == "config":
                configs.add(document.text)
            documents.append(document)
    return documents


def _parts(event: Event) -> list[tuple[str, tuple[str, ...]]]:
    kind, data = event.kind, event.data
    if kind == "tool.call":
        return [(MODEL, ("input",))]
    if kind == "tool.result":
        return [
            (AGENT if _DELEGATION.fullmatch(text_field(data, "tool")) else RESULT, ("output", "structured", "sent"))
        ]
    if kind == "llm.response":
        return [(MODEL, ("text", "thinking"))]
    if kind == "message":
        text = text_field(data, "text")
        if text.startswith(_RELAYED_BY_CLIENT):
            return [(AGENT, ("text",))]
        if text.startswith(_COMMAND_OUTPUT) or data.get("outside"):
            return [(RESULT, ("text",))]
        return [(_MESSAGE_ROLES.get(text_field(data, "role"), USER), ("text",))]
    if kind == "config":
        own = DESCRIPTION if data.get("outside") else SYSTEM
        return [(own, ("system_prompt", "instructions")), (DESCRIPTION, ("tools", "server_instructions"))]
    if kind == "llm.request" and data.get("outside"):  # A server asks the client's model for something.
        return [(RESULT, ("text", "system_prompt"))]
    if kind == "compaction":
        return [(SUMMARY, ("summary", "text"))]
    if kind == "session.start":
        return [(SYSTEM, ("cwd",)), (USER, ("handoff",))]
    if kind == "agent.start" and text_field(data, "session"):
        return [(MODEL, ("session", "handoff"))]
    return []
