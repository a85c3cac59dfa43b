"""The sources whose records only ever come from an imported file."""

from __future__ import annotations

from keelmark.sources.attestroot import Attestroot
from keelmark.sources.chat import Chat
from keelmark.sources.numbat import Numbat
from keelmark.sources.otel import Otel
from keelmark.sources.source import Source
from keelmark.sources.wakeprint import Wakeprint

IMPORTED_SOURCES: tuple[type[Source], ...] = (Otel, Numbat, Wakeprint, Attestroot, Chat)
