"""Reads a session's lines for what must be masked: first for the values, then for every place that holds one."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from keelmark.proof.errors import KeelmarkError, TamperedError
from keelmark.proof.line import build_body, encode_payload
from keelmark.proof.record import Record, is_withheld
from keelmark.store.masking.detector import MAX_VALUE_BYTES, Span
from keelmark.store.masking.masker import Masker
from keelmark.store.masking.overwrite import overwrite
from keelmark.verify.erasures import is_erasure

Lines = Callable[[], Iterable[bytes]]

_HEADER_BYTES = 160  # Reaches past the kind and `copy_of`.
_SEAM_BYTES = 2 * MAX_VALUE_BYTES


def stored_payload(record: Record) -> bytes:
    payload = record.payload()
    return payload[:-1] if record.meta.get("newline") else payload


class Survey:
    """`lines` gives the records from `start` on, each time it is called. Lines that are damaged are passed over."""

    def __init__(self, masker: Masker, lines: Lines, start: int = 0) -> None:
        self.masker = masker
        self.size = self._start = start
        self.spans: dict[int, list[Span]] = {}  # By record. Empty for one that holds a value only in its meta.
        self.copies: dict[int, list[int]] = defaultdict(list)  # The readable ones, by original.
        self.withheld: set[int] = set()
        self.bytes_read = self.values_known = 0
        self._lines = lines
        self._found: set[int] = set()
        self._has_read = False

    def learn(self) -> Survey:
        for record, payload, seams in self._read(self.masker.worth_learning, ()):
            if self.masker.learn(payload):
                self._found.add(record.seq)
            if record.meta and self.masker.learn(json.dumps(record.meta).encode()):  # A URL, or an error's words.
                self._found.add(record.seq)
            for _, _, tail in seams:
                self.masker.learn(tail + payload[:_SEAM_BYTES])
        return self

    def locate(self) -> Survey:
        self.values_known = len(self.masker.values)
        if self._has_read and not self.masker.values:
            return self
        for record, payload, seams in self._read(self.masker.worth_masking, self._found):
            spans = self.masker.spans(payload)
            for seq, offset, tail in seams:
                cut = len(tail)
                for start, end, kind in self.masker.spans(tail + payload[:_SEAM_BYTES]):
                    if start < cut:
                        earlier = Span(offset + start, offset + min(end, cut), kind)
                        self.spans[seq] = sorted({*self.spans.get(seq, ()), earlier})
                    if end > cut:
                        spans = sorted({*spans, Span(max(0, start - cut), end - cut, kind)})
            if spans or self.masked_meta(record) != record.meta:
                self.spans[record.seq] = spans
        return self

    def _read(
        self, pattern: Callable[[], Any], wanted: Any
    ) -> Iterator[tuple[Record, bytes, list[tuple[int, int, bytes]]]]:
        """The records worth a look, each with the ends of those that it continues: (seq, offset, bytes)."""
        search, is_first, self._has_read = None, not self._has_read, True
        ends: dict[tuple[str, int], list[tuple[int, int, bytes]]] = defaultdict(list)
        with suppress(TamperedError):  # The ledger's reader reports it, and goes no further either.
            for seq, line in enumerate(self._lines(), self._start):
                if is_first:
                    self.size = seq + 1
                    self.bytes_read += len(line)
                elif seq == self.size:
                    return
                if b',"withheld":"' in line[-24:] and is_withheld(line):
                    self.withheld.add(seq)
                    continue
                search = search or pattern().search  # Compiling takes time, and there may be nothing new to read.
                header = line[:_HEADER_BYTES]
                if not (b'"copy_of"' in header or b'"kind":"file"' in header or seq in wanted or search(line)):
                    continue
                try:
                    record = Record(line, seq)
                    if record.copy_of is not None:
                        if is_first:
                            self.copies[record.copy_of].append(seq)
                        if record.copy_of not in self.withheld:
                            continue
                    record.parse_body()
                    payload, seams = stored_payload(record), []
                except KeelmarkError:
                    continue
                if is_erasure(record):  # It holds only numbers, and must stay readable.
                    continue
                file, offset = record.meta.get("file"), record.meta.get("offset")
                if type(file) is str and type(offset) is int and not record.meta.get("newline"):
                    seams, tail = ends.pop((file, offset), []), payload[-_SEAM_BYTES:]
                    ends[file, offset + len(payload)].append((seq, len(payload) - len(tail), tail))
                yield record, payload, seams

    def masked_meta(self, record: Record) -> dict[str, Any]:
        """Only its text is masked. Its numbers are offsets, which readers need."""

        def masked(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: masked(each) for name, each in value.items()}
            if isinstance(value, list):
                return [masked(each) for each in value]
            return self.masker.text(value) if isinstance(value, str) else value

        return {name: masked(each) for name, each in record.meta.items()}

    def masked_payload(self, record: Record, seq: int) -> bytes:
        """The payload of `record`, without what was found in record `seq`."""
        return overwrite(stored_payload(record), self.spans[seq], is_json=record.form == "json")

    def is_hidden_in(self, payload: bytes, seq: int) -> bool:
        """Whether a copy's payload has overwritten all that was found in record `seq`."""
        return not any(payload[start:end].strip(b"*") for start, end, _ in self.spans[seq])

    def masked_body(self, record: Record, seq: int, salt: bytes) -> bytes:
        meta = json.dumps(self.masked_meta(record), separators=(",", ":")).encode() if record.meta else b""
        return build_body(salt, meta, encode_payload(self.masked_payload(record, seq))[0])
