"""The readers of what can never grade above D1, by the name that their records carry."""

from keelmark.events.source import Source
from keelmark.formats.imports.attestroot import Attestroot
from keelmark.formats.imports.chat import Chat
from keelmark.formats.imports.gemini_telemetry import GeminiTelemetry
from keelmark.formats.imports.numbat import Numbat
from keelmark.formats.imports.otel import Otel
from keelmark.formats.imports.wakeprint import Wakeprint
from keelmark.formats.mcp.source import Mcp
from keelmark.formats.sdk.source import Sdk

READERS: dict[str, type[Source]] = {
    "gemini-telemetry": GeminiTelemetry,
    "mcp": Mcp,
    "sdk": Sdk,
    "otel": Otel,
    "numbat": Numbat,
    "wakeprint": Wakeprint,
    "attestroot": Attestroot,
    "chat": Chat,
}
