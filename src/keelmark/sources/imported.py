"""The sources whose records only ever come from an imported file."""

from __future__ import annotations

from keelmark.sources.source import Source

IMPORTED_SOURCES: tuple[type[Source], ...] = ()
