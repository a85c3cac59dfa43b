"""The formats that `import` knows, and how a file's format is recognised."""

from __future__ import annotations

from codecs import BOM_UTF8

from keelmark.agents.client import Agent
from keelmark.agents.clients import AGENTS
from keelmark.capture.importers.attestroot import AttestrootImporter
from keelmark.capture.importers.documents import parse_object
from keelmark.capture.importers.importer import Importer
from keelmark.capture.importers.input_file import InputFile
from keelmark.capture.importers.logs import ChatImporter, GeminiTelemetryImporter, HookLogImporter, NumbatImporter
from keelmark.capture.importers.otel import OtelImporter
from keelmark.capture.importers.wakeprint import WakeprintImporter
from keelmark.capture.json_faults import json_fault
from keelmark.proof.errors import UnreadableError
from keelmark.proof.line import LINE_START

Format = Importer | Agent

# The first that recognises a file takes it.
IMPORTERS: tuple[Importer, ...] = (
    AttestrootImporter(),
    OtelImporter(),  # Early, as it knows a large export without parsing it.
    GeminiTelemetryImporter(),
    *(HookLogImporter(agent) for agent in AGENTS.values() if agent.hook_facts.marker),
    WakeprintImporter(),
    NumbatImporter(),
    ChatImporter(),
)

_LOOKS = {
    (b"\xff\xfe\0\0", b"\0\0\xfe\xff"): "It is UTF-32 text; save it as UTF-8",
    (b"\xff\xfe", b"\xfe\xff"): "It is UTF-16 text; save it as UTF-8",
    (b"PK",): "It is a zip file; unpack it, or run `keelmark verify` if it is a keelmark bundle",
    (LINE_START,): "It is a keelmark ledger; name its store with --store to read it",
    (b"SQLite format",): "It is an SQLite database",
    (b"\x28\xb5\x2f\xfd", b"BZh", b"\xfd7zXZ"): "It is compressed, and not with gzip; unpack it",
}


def command_name(form: Format) -> str:
    """An agent's other formats, such as `gemini-telemetry`, go by the agent's name."""
    return next((name for name in AGENTS if form.name.startswith(f"{name}-")), form.name)


SOURCE_NAMES = list(dict.fromkeys([*AGENTS, *map(command_name, IMPORTERS)]))


def recognise(file: InputFile, source: str | None, *, named: bool) -> Format:
    """The file's format, which must be one of `source` if that is given. Otherwise it says what the file could be.

    It is `named` if the user asked for this very file, and not for its folder.
    """
    formats: list[Format] = [*IMPORTERS, *AGENTS.values()]
    wanted = [form for form in formats if source in (None, command_name(form))]
    try:
        found = next((form for form in wanted + formats if _recognises(form, file)), None)
    except UnreadableError as error:
        raise UnreadableError(f"{file.path}: {error}") from None
    if found in wanted:
        return found
    expected = " or ".join(map(_title, wanted)) if source else "in a format that keelmark imports"
    if found:
        advice = f"It looks like {_title(found)}; run `keelmark import {command_name(found)}`"
    else:
        advice = _looks(file) + (f". The sources are {', '.join(SOURCE_NAMES)}" if named and not source else "")
    raise UnreadableError(f"{file.path} is not {expected}. {advice}.")


def _recognises(form: Format, file: InputFile) -> bool:
    return form.recognises(file) if isinstance(form, Importer) else form.recognises(file.path)


def _title(form: Format) -> str:
    return form.title if isinstance(form, Importer) else f"a {form.title} transcript"


def _looks(file: InputFile) -> str:
    if not file.opening.strip():
        return "It is empty"
    for starts, advice in _LOOKS.items():
        if file.opening.startswith(starts):
            return advice
    if 0 in file.opening[:2] and file.opening.lstrip(b"\0").startswith((b"{", b"[")):
        return "It is UTF-16 or UTF-32 text; save it as UTF-8"
    is_json_like = file.opening.removeprefix(BOM_UTF8).lstrip().startswith((b"{", b"["))
    if b"\r" in file.opening and b"\n" not in file.opening and not file.first_objects:
        return "Its lines end with CR alone; save it with LF or CRLF"
    first_line = file.opening.partition(b"\n")[0].rstrip()
    faults = [*file.faults.values(), json_fault(first_line, 1) if parse_object(first_line) else ""]  # Such as a NaN.
    if (is_json_like or file.first_objects) and (fault := next(filter(None, faults), "")):
        return f"Its JSON is broken at {fault}; correct that"
    if file.first_objects:
        fields = ", ".join(name[:40] for name in list(file.first_objects[0])[:8])
        if file.opening.lstrip().startswith(b"["):
            return f"It is a JSON array with the fields {fields}. A transcript needs one row on each line: jq -c '.[]'"
        return f"It is JSON with the fields {fields}"
    return "No JSON object was found near its start"
