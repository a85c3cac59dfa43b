"""attestroot bundles. Every member is kept, with the outcome of checking the bundle."""

from __future__ import annotations

import json
from collections.abc import Iterator

from keelmark.capture.importers.importer import Importer, Piece, check_piece
from keelmark.capture.importers.input_file import InputFile
from keelmark.events.event import text_field
from keelmark.formats.imports.message_parts import first_text

_TAR_MARK = slice(257, 262)


class AttestrootImporter(Importer):
    name = "attestroot"
    title = "an attestroot bundle"

    def recognises(self, file: InputFile) -> bool:
        return file.opening[_TAR_MARK] == b"ustar" and b'"attestroot_version"' in file.opening

    def pieces(self, file: InputFile) -> Iterator[Piece]:
        # Here, since tarfile is slow to import.
        from keelmark.capture.importers.attestroot_bundle import MANIFEST, TRANSCRIPT, AttestrootBundle

        bundle = AttestrootBundle(file.stream)
        session = f"attestroot-{text_field(bundle.manifest, 'session_id')}"
        yield check_piece(session, bundle.checks(), format="attestroot bundle")
        # Rows come before raw events, so that a hook's event is matched with the row that tells of the same thing.
        for name in sorted(bundle.members.keys() - bundle.raw_names, key=lambda name: (name != MANIFEST, name)):
            meta, kind = json.dumps({"file": name[:1000]}).encode(), "line" if name == TRANSCRIPT else "member"
            for number, line in enumerate(bundle.lines(name) if name.endswith(".jsonl") else [bundle.members[name]]):
                yield Piece(session, kind, line, f"{name}#{number}", meta)
        entries = {f"ledger/{text_field(entry, 'raw_ref')}": entry for entry in bundle.index}
        for name in bundle.raw_names:
            entry = entries.get(name, {})
            told = {field: text_field(entry, field) for field in ("kind", "tool_name", "tool_use_id")}
            told |= {"file": name, "time": first_text(entry, "ts_source", "ts_local")}
            meta = json.dumps({field: text[:1000] for field, text in told.items() if text}).encode()
            yield Piece(session, "raw", bundle.members[name], name, meta)
