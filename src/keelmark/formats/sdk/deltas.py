"""Rebuilds model requests that were stored without what they repeat (docs/format/sdk.md).

Only whole JSON values are left out, each run of them for the digit 0. So a stored request can be
read, searched and masked by itself, and only its exact bytes need the requests before it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from keelmark.events.event import text_field
from keelmark.proof.errors import UnreadableError
from keelmark.proof.line import MAX_LINE_BYTES
from keelmark.proof.record import Record


class StoredRequest:
    def __init__(self, record: Record, base: StoredRequest | None) -> None:
        self.seq = record.seq if record.copy_of is None else record.copy_of
        self.base = base
        self.payload = record.payload()
        self._copies: Any = record.meta.get("copy", [])

    def stretches(self) -> Iterator[tuple[bool, int, int]]:
        """The whole request, in order, as (from the base rather than the payload, start, length)."""
        done = 0
        for copy in self._copies if isinstance(self._copies, list) else [self._copies]:
            well_formed = isinstance(copy, list) and [type(each) for each in copy] == [int] * 3 and min(copy) >= 0
            if not well_formed or not done <= copy[0] < len(self.payload):
                raise UnreadableError(f"record {self.seq} does not say properly what it repeats")
            yield False, done, copy[0] - done
            yield True, copy[1], copy[2]
            done = copy[0] + 1
        yield False, done, len(self.payload) - done


class Requests:
    """A session's model requests. A masked copy stands in for its original only if that is withheld."""

    def __init__(self, records: Iterable[Record]) -> None:
        found: dict[int, Record] = {}
        for record in records:
            if record.source == "sdk" and record.kind == "llm.request" and not record.withheld:
                record.parse_body()
                found.setdefault(record.seq if record.copy_of is None else record.copy_of, record)
        self._by_seq: dict[int, StoredRequest] = {}
        by_call: dict[str, StoredRequest] = {}
        for seq, record in sorted(found.items()):
            request = StoredRequest(record, by_call.get(text_field(record.meta, "base")))
            self._by_seq[seq] = by_call[text_field(record.meta, "call")] = request

    def __iter__(self) -> Iterator[int]:
        return iter(self._by_seq)

    def last(self) -> int:
        if not self._by_seq:
            raise UnreadableError("the session has no model request that an SDK recorded and that can be read")
        return max(self._by_seq)

    def rebuild(self, seq: int) -> bytes:
        """The body that was sent. Works from the last request back, so no earlier one is ever built."""
        request = self._by_seq.get(seq)
        if request is None:
            raise UnreadableError(f"record {seq} is not a model request that can be read")
        size = sum(length for _, _, length in request.stretches())
        if size > MAX_LINE_BYTES:
            raise UnreadableError(f"record {seq} stands for more than {MAX_LINE_BYTES >> 20} MiB")
        whole, wanted = bytearray(size), [(0, size, 0)]
        while wanted := _fill_from_request(request, wanted, whole):
            if request.base is None:
                raise UnreadableError(f"record {seq} repeats part of a request that is withheld or missing")
            request = request.base
        return bytes(whole)


def _fill_from_request(
    request: StoredRequest, wanted: list[tuple[int, int, int]], whole: bytearray
) -> list[tuple[int, int, int]]:
    """Copy each wanted (start, end, place in `whole`) that the payload holds. Returns those left to the base."""
    left, at = [], 0
    for from_base, source, length in request.stretches():
        for start, end, place in wanted:
            low, high = max(start, at), min(end, at + length)
            if low < high:
                first, to = source + low - at, place + low - start
                if from_base:
                    left.append((first, first + high - low, to))
                else:
                    whole[to : to + high - low] = request.payload[first : first + high - low]
        at += length
    if any(end > at for _, end, _ in wanted):
        raise UnreadableError(f"a later request repeats more of record {request.seq} than there is")
    return left
