"""A session's reader that finds its own sources. Its callers are moving to `source.SessionReader`."""

from keelmark.events.registry import SOURCES, source_named
from keelmark.events.source import SessionReader as _Reader
from keelmark.events.source import Sources


class SessionReader(_Reader):
    def __init__(self, session_id: str, known: Sources | None = None) -> None:
        super().__init__(session_id, known or {name: source_named(name) for name in SOURCES})
