"""Imports attestroot bundles. Every member is kept, with the outcome of checking it by attestroot's own rules."""

from __future__ import annotations

import json
import tarfile
from collections.abc import Callable, Iterator
from hashlib import sha256
from itertools import accumulate
from typing import Any, BinaryIO

from keelmark.capture.importers.documents import UNMEASURED_BYTES, parse_exactly
from keelmark.capture.importers.importer import Importer, Piece, SourceCheck, check_piece
from keelmark.capture.importers.input_file import InputFile
from keelmark.events.event import Json, objects_in, text_field
from keelmark.formats.imports.dialogue import first_text
from keelmark.proof.errors import UnreadableError
from keelmark.proof.merkle import Tree, leaf_hash
from keelmark.proof.signatures import ed25519_verifies

MANIFEST, LEAVES, INDEX = "manifest.json", "leaves.jsonl", "ledger/events.jsonl"
TRANSCRIPT, RAW_FOLDER = "transcript/transcript.jsonl", "ledger/raw/"
MAX_BUNDLE_BYTES = 2 << 30  # It is held in memory.
MAX_SIGNATURES = 100

_OTHER_MEMBERS = (MANIFEST, "adapter.json", LEAVES, TRANSCRIPT, INDEX, "ledger/gaps.jsonl")


class AttestrootBundle:
    """Members are read into memory and never unpacked to disk, so their names can do no harm."""

    def __init__(self, from_start: Callable[[], BinaryIO]) -> None:
        self.members: dict[str, bytes] = {}
        self._odd_members: list[str] = []
        try:
            self._read(from_start)
        except (tarfile.TarError, ValueError) as error:
            raise UnreadableError(f"its tar data is damaged or cut short ({error})") from None
        manifest = parse_exactly(self.members.get(MANIFEST, b""))
        if not isinstance(manifest, dict):
            raise UnreadableError(f"its {MANIFEST} is missing or is not a JSON object")
        self.manifest: Json = manifest
        self.raw_names = sorted(name for name in self.members if name.startswith(RAW_FOLDER))
        self.index = self._objects(INDEX)

    def _read(self, from_start: Callable[[], BinaryIO]) -> None:
        size = 0
        with tarfile.open(fileobj=from_start(), mode="r|") as archive:
            for member in archive:
                if size <= UNMEASURED_BYTES < (size := size + member.size + tarfile.BLOCKSIZE):
                    _check_size(from_start())
                content = archive.extractfile(member) if member.isfile() else None
                known = member.name in _OTHER_MEMBERS or member.name.startswith(RAW_FOLDER)
                if not member.isdir() and (content is None or member.name in self.members or not known):
                    self._odd_members.append(member.name)
                if content:
                    self.members[member.name] = content.read()

    def lines(self, name: str) -> list[bytes]:
        return [line for line in self.members.get(name, b"").split(b"\n") if line.strip()]

    def _objects(self, name: str) -> list[Json]:
        return objects_in([parse_exactly(line) for line in self.lines(name)])

    def checks(self) -> list[SourceCheck]:
        odd = self._odd_members
        faults = {
            "members": (f"the member {odd[0]!r} is repeated or does not belong" if odd else "", "every member belongs"),
            "leaves": (self._leaves_fault(), "the content gives the signed Merkle root"),
            "index": (self._index_fault(), "the index chains, and matches the raw events"),
        }
        return [
            *(SourceCheck(name, not fault, fault or good) for name, (fault, good) in faults.items()),
            *self._signatures(),
        ]

    def _leaves_fault(self) -> str:
        """Goes by what the bundle holds, not by its list of leaves, which would miss a line added to the transcript."""
        held = [(f"{TRANSCRIPT}#{n}", line) for n, line in enumerate(self.lines(TRANSCRIPT))]
        held += [(name, self.members[name]) for name in self.raw_names]
        listed, tree = self._objects(LEAVES), Tree()
        if not len(held) == len(listed) == self.manifest.get("leaf_count"):
            return f"it holds {len(held)} leaves, lists {len(listed)}, and signed {self.manifest.get('leaf_count')}"
        for (name, content), leaf in zip(held, listed):
            if (leaf.get("ref"), leaf.get("sha256")) != (name, sha256(content).hexdigest()):
                return f"{name} does not match its leaf"
            tree.append(leaf_hash(content))
        return "" if tree.root().hex() == self.manifest.get("merkle_root") else "the leaves give another Merkle root"

    def _index_fault(self) -> str:
        previous = None
        for seq, entry in enumerate(self.index):
            if entry.get("seq") != seq or entry.get("prev") != previous:
                return f"index entry {seq} does not follow the one before it"
            raw = self.members.get(f"ledger/{text_field(entry, 'raw_ref')}")
            if raw is None or sha256(raw).hexdigest() != entry.get("sha256"):
                return f"index entry {seq} does not match its raw event"
            previous = sha256(_canonical(entry)).hexdigest()
        signed = self.manifest.get("event_count")
        return "" if len(self.index) == signed else f"the index has {len(self.index)} entries, but {signed} were signed"

    def _signatures(self) -> Iterator[SourceCheck]:
        signed = _canonical(
            {name: value for name, value in self.manifest.items() if name not in ("signatures", "anchor")}
        )
        digest, signatures = sha256(signed).hexdigest(), objects_in(self.manifest.get("signatures"))
        if not 0 < len(signatures) <= MAX_SIGNATURES:
            yield SourceCheck("signature", False, f"the manifest has {len(signatures)} signatures")
            return
        for signature in signatures:
            kind, key = text_field(signature, "type"), text_field(signature, "pubkey")
            if kind == "self_hash":
                holds = signature.get("digest") == digest
                yield SourceCheck(
                    "signature", holds, f"it is unsigned, and its digest {'matches' if holds else 'is wrong'}"
                )
                continue
            message = digest.encode() if kind == "countersign" else signed
            holds = kind in ("self", "countersign") and _verifies(key, message, text_field(signature, "sig"))
            yield SourceCheck(
                "signature", holds, f"the {kind} signature by {key[:64]} {'holds' if holds else 'does not hold'}"
            )


def _check_size(stream: BinaryIO) -> None:
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        if any(size > MAX_BUNDLE_BYTES for size in accumulate(each.size + tarfile.BLOCKSIZE for each in archive)):
            raise UnreadableError("it holds over 2 GiB, which is the limit for a bundle")


def _verifies(key: str, message: bytes, signature: str) -> bool:
    try:
        return ed25519_verifies(bytes.fromhex(key), message, bytes.fromhex(signature))
    except ValueError:
        return False


def _canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode(errors="surrogatepass")


_TAR_MARK = slice(257, 262)


class AttestrootImporter(Importer):
    name = "attestroot"
    title = "an attestroot bundle"

    def recognises(self, file: InputFile) -> bool:
        return file.opening[_TAR_MARK] == b"ustar" and b'"attestroot_version"' in file.opening

    def pieces(self, file: InputFile) -> Iterator[Piece]:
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
