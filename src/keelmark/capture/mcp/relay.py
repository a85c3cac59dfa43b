"""Relays a wrapped server's standard streams byte for byte, and taps them.

It is a process of its own, so that it can go on for as long as the server's children use those streams. It has the
signals that the wrapper passes on blocked.
"""

import os
import select
import signal
import time
from contextlib import suppress
from threading import Event, Thread
from typing import NoReturn

from keelmark.capture.mcp.recorder import CLOSE, DATA, OPEN
from keelmark.capture.mcp.tap import Tap, widen_pipe

GROUP_SECONDS = 0.02  # A signal to a group, or to a tree of processes, reaches them all within this time.
QUIET_SECONDS = 0.25  # Once the server has exited, output that pauses for this long is not its own.
DRAIN_SECONDS = 5.0

# What the wrapper tells the relay, each with a number.
STARTED = 0  # The server's process id.
SIGNALLED = 1  # A signal that the wrapper got.
EXITED = 2  # The server's exit status, or minus the signal that ended it.
ORPHANED = 3  # The client has died, and the wrapper is leaving.

_ORDER_BYTES = 5
_READ_BYTES = 1 << 18


def order(pipe: int, verb: int, number: int) -> bool:
    """Sends an order. Returns False if the pipe's reader is gone."""
    try:
        return bool(os.write(pipe, bytes([verb]) + number.to_bytes(_ORDER_BYTES - 1, signed=True)))
    except OSError:
        return False


def _next_order(pipe: int) -> tuple[int | None, int]:
    data = os.read(pipe, _ORDER_BYTES)
    return data[0] if data else None, int.from_bytes(data[1:], signed=True)


def let_go(*files: int) -> None:
    """Closes the files, but keeps their numbers from being used again."""
    null = os.open(os.devnull, os.O_RDWR)
    for file in files:
        os.dup2(null, file)
    os.close(null)


def run(store: str | None, about: dict[str, str], server: tuple[int, int], wrapper: tuple[int, int]) -> NoReturn:
    """`server` is the pipes to it and from it. `wrapper` is the pipes from it and to it."""
    status = 1
    try:
        verb, server_id = _next_order(wrapper[0])
        if verb == STARTED:
            tap = Tap(store, about)
            for pipe in server:
                widen_pipe(pipe)
            requests, replies = _Pump(tap, 0, "client", 0, server[0]), _Pump(tap, 1, "server", server[1], 1)
            outcome = _follow_orders(wrapper[0], server_id)
            if not (replies.drain() and requests.ended.wait(QUIET_SECONDS)):
                order(wrapper[1], EXITED, 0)
                replies.ended.wait()
                requests.ended.wait()
            tap.close(outcome)
        status = 0
    finally:
        os._exit(status)


def _follow_orders(pipe: int, server: int) -> dict[str, object]:
    """Returns how the server ended."""
    while True:
        verb, number = _next_order(pipe)
        if verb == SIGNALLED:
            _pass_on(server, number)
        elif verb == EXITED:
            return {"exit_status": number} if number >= 0 else {"signal": -number}
        elif verb == ORPHANED:
            return {"reason": "the client ended first"}
        else:  # Whoever killed the wrapper took it for the server.
            _signal_to(server, signal.SIGKILL)
            return {"reason": "the proxy was killed"}


def _pass_on(server: int, number: int) -> None:
    """A signal that the relay has too was sent to the whole group. A second one makes many servers quit at once."""
    if number not in signal.sigpending():
        time.sleep(GROUP_SECONDS)
    if number not in signal.sigpending():
        _signal_to(server, number)
        return
    signal.sigwait([number])
    if os.getpgrp() == os.getppid():  # The server would have led that group, but may have made one of its own.
        _signal_to(-server, number)


def _signal_to(target: int, number: int) -> None:
    with suppress(OSError):
        os.kill(target, number)


class _Pump:
    """Copies one direction, in a thread. When either end closes, so does the other."""

    def __init__(self, tap: Tap, stream: int, sender: str, source: int, sink: int) -> None:
        self._tap, self._stream, self._source, self._sink = tap, stream, source, sink
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._busy = False
        self._ends = select.poll()
        self._ends.register(source, select.POLLIN)
        self._ends.register(sink, select.POLLHUP)  # So that a writer learns at once that its reader has gone.
        self.ended = Event()
        tap.send(OPEN, stream, ("lines", {"from": sender}))
        Thread(target=self._run, daemon=True).start()

    def drain(self) -> bool:
        """Waits until what was written so far is delivered. Returns whether the pump has ended."""
        deadline = time.monotonic() + DRAIN_SECONDS
        while not self.ended.wait(QUIET_SECONDS):
            if not (select.select([self._source], [], [], 0)[0] or self._busy) or time.monotonic() > deadline:
                return False
        return True

    def _run(self) -> None:
        tap, stream = self._tap, self._stream
        with suppress(OSError):
            while data := self._read():
                tap.add(DATA, stream, data)
                self._write(data)
                tap.flush()
                self._busy = False
        let_go(self._sink, self._source)
        tap.send(CLOSE, stream, None)
        self.ended.set()

    def _read(self) -> memoryview | None:
        while True:
            ready = dict(self._ends.poll())
            if self._source in ready:
                try:
                    self._busy = True
                    return self._buffer[: os.readv(self._source, [self._buffer])]
                except BlockingIOError:  # The client chose the mode of our standard streams.
                    self._busy = False
                    select.select([self._source], [], [])
            elif ready[self._sink] & (select.POLLHUP | select.POLLERR):
                return None
            else:  # macOS cannot watch a device.
                self._ends.unregister(self._sink)

    def _write(self, rest: memoryview) -> None:
        while rest:
            try:
                rest = rest[os.write(self._sink, rest) :]
            except BlockingIOError:
                select.select([], [self._sink], [])
