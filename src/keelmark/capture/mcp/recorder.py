"""The far end of a tap: turns a proxy's traffic into records, in a process of its own."""

from __future__ import annotations

import marshal
import os
import select
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from json import dumps
from typing import Any

from keelmark.capture.mcp.framing import FRAMINGS, Frame
from keelmark.capture.mcp.ledger import ProxyLedger

GATHER_SECONDS = 0.04  # A recorder that woke for every frame would take the processor from the proxy.
PIPE_BYTES = 1 << 20
LENGTH_BYTES = 4

# What a message tells the recorder. Each is (verb, time in nanoseconds, stream number, value).
OPEN = 0  # A stream begins. Its value holds the arguments of `Stream`.
DATA = 1  # Bytes of a stream, cut anywhere.
CLOSE = 2  # A stream is over.
RECORD = 3  # (kind, fields): a record that the proxy writes about its own work.
GAP = 4  # (kind, reason).
SKIPPED = 5  # So many bytes were relayed but not handed over.

_GZIP_OR_DEFLATE = zlib.MAX_WBITS | 32
_PACKED_BYTES = 8 << 10  # Unpacked at a time. They make 8 MiB at the most.


class Stream:
    """One side's bytes. `secrets` are the credentials in its exchange's headers, which a careless peer may repeat."""

    def __init__(
        self, framing: str, meta: dict[str, Any], compressed: bool = False, secrets: tuple[bytes, ...] = ()
    ) -> None:
        self.framer = FRAMINGS[framing]()
        self.meta = dumps(meta, separators=(",", ":")).encode()[:-1]  # Still open, for each frame's own marks.
        self.secrets = secrets
        self._inflater = zlib.decompressobj(_GZIP_OR_DEFLATE) if compressed else None

    def feed(self, data: bytes) -> Iterator[Frame]:
        if self._inflater is None:
            yield from self.framer.feed(data)
            return
        while data:
            if self._inflater.eof:  # A gzip body may have several members.
                self._inflater = zlib.decompressobj(_GZIP_OR_DEFLATE)
            yield from self.framer.feed(self._inflater.decompress(data[:_PACKED_BYTES]))
            data = self._inflater.unused_data + data[_PACKED_BYTES:]


class Recorder:
    def __init__(self, ledger: ProxyLedger) -> None:
        self._ledger = ledger
        self._streams: dict[int, Stream] = {}
        self._ended = False

    def take(self, verb: int, when: int, number: int, value: Any) -> None:
        if verb == DATA:
            self._take_data(when, number, value)
        elif verb == OPEN:
            self._streams[number] = Stream(*value)
        elif verb == CLOSE and number in self._streams:
            self._finish(when, self._streams.pop(number))
        elif verb == RECORD:
            self._record(when, *value)
        elif verb == GAP:
            self._ledger.gap(value[0], value[1].encode(), when)
        elif verb == SKIPPED:
            for stream in self._streams.values():
                self._finish(when, stream)
            reason = f"Recording stalled, so about {value:,} bytes of traffic were relayed but not recorded."
            self._ledger.gap("recorder_stalled", reason.encode(), when)

    def close(self) -> None:
        if not self._ended:
            reason = b"The proxy was killed, or gave up waiting for the disk. Its last frames may be missing."
            self._ledger.gap("proxy_killed", reason, time.time_ns())
            self._record(time.time_ns(), "end", {"reason": "the proxy was killed"})
        self._ledger.close()

    def _take_data(self, when: int, number: int, data: bytes) -> None:
        if stream := self._streams.get(number):
            try:
                for frame in stream.feed(data):
                    self._keep(when, stream, frame)
            except zlib.error:
                self._finish(when, self._streams.pop(number))
                self._ledger.gap("unreadable_body", b"A compressed body was damaged, and is not recorded whole.", when)

    def _record(self, when: int, kind: str, fields: dict[str, Any]) -> None:
        if kind == "start":
            with suppress(OSError):
                fields["cwd"] = os.getcwd()
        elif kind == "end":
            self._ended = True
            for stream in self._streams.values():
                self._finish(when, stream)
        self._ledger.add(kind, dumps(fields).encode(), b"", when)

    def _finish(self, when: int, stream: Stream) -> None:
        for frame in stream.framer.finish():
            self._keep(when, stream, frame)

    def _keep(self, when: int, stream: Stream, frame: Frame) -> None:
        if frame.event == b"endpoint":  # Its data is a URL, whose query is as good as a credential.
            return
        data, meta = frame.data, stream.meta
        if frame.newline:
            meta += b',"newline":true'
        for secret in stream.secrets:
            data = data.replace(secret, b"*" * len(secret))
        if data != frame.data:
            meta += b',"credential_hidden":true'
        if frame.oversized:
            self._ledger.gap("oversized_event", data, when)
        else:
            self._ledger.add("frame", data, meta + b"}", when)


def record(pipe: int, store: str | None, session_id: str) -> None:
    """Records until the proxy closes the pipe, or dies."""
    with suppress(AttributeError, OSError):  # An equal share of the processor, without interrupting the proxy.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    ledger = ProxyLedger(store, session_id)
    recorder, held = Recorder(ledger), bytearray()
    hang_up = select.poll()
    hang_up.register(pipe, 0)
    while True:
        if select.select([pipe], [], [], ledger.seconds_until_due())[0]:
            if not (data := os.read(pipe, PIPE_BYTES)):
                break
            held += data
            for message in _whole_messages(held):
                recorder.take(*message)
            if not held and len(data) < PIPE_BYTES // 2:
                hang_up.poll(GATHER_SECONDS * 1000)
        ledger.tend()
    recorder.close()


def _whole_messages(held: bytearray) -> Iterator[Any]:
    while len(held) >= (end := LENGTH_BYTES + int.from_bytes(held[:LENGTH_BYTES])):
        yield marshal.loads(memoryview(held)[LENGTH_BYTES:end])
        del held[:end]


def report_death(store: str | None, session_id: str) -> None:
    """The proxy calls this as it ends, if its recorder ended first."""
    ledger = ProxyLedger(store, session_id)
    ledger.gap("recorder_died", b"The recorder died. Traffic from then on was not recorded.", time.time_ns())
    ledger.close()
