"""Hands a copy of a proxy's traffic to a recorder in another process.

Parsing, hashing and the disk then never hold up a frame, and what was handed over is recorded even
if the proxy is killed.
"""

import fcntl
import marshal
import os
import select
import signal
import time
from contextlib import suppress
from threading import Lock, Thread

from keelmark.capture.mcp import warn
from keelmark.capture.mcp.recorder import DATA, LENGTH_BYTES, PIPE_BYTES, RECORD, SKIPPED, record, report_death

MAX_BACKLOG_BYTES = 32 << 20
STALL_SECONDS = 5.0  # A recorder that takes nothing for this long is not waited for.
EXIT_SECONDS = 20.0  # How long an ending proxy waits for its recorder.


def widen_pipe(pipe: int) -> None:
    """A larger pipe takes a large frame in fewer steps. Only Linux offers it, and only up to a quota."""
    with suppress(AttributeError, OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


class Tap:
    """A tap must be created before any thread, since it forks. After that, any thread may use it.

    `add` fixes a message's place in the record and `flush` sends it. A relay forwards between the
    two, so that recording delays nothing and a reply is never recorded before its request.
    """

    def __init__(self, store: str | None, about: dict[str, str]) -> None:
        self.session_id = f"mcp-{os.urandom(6).hex()}"
        self._store = store
        self._lock = Lock()
        self._backlog: list[bytes | memoryview] = []
        self._backlog_bytes = self._skipped = 0
        self._moved = time.monotonic()  # When the recorder was last seen to keep up.
        self._feeding = self._broken = self._closed = False
        reader, self._pipe = os.pipe()
        widen_pipe(self._pipe)
        os.set_blocking(self._pipe, False)
        try:
            self._recorder = os.fork()
        except OSError:  # The pipe then has no reader, as if the recorder had died.
            self._recorder = -1
        if not self._recorder:
            _become_recorder(reader, store, self.session_id)
        os.close(reader)
        self.send(RECORD, 0, ("start", about))

    def add(self, verb: int, stream: int, value: object) -> None:
        with self._lock:
            if self._broken or self._closed:
                return
            # Streams still open and close while data is skipped, so that recording can resume.
            if self._backlog_bytes > MAX_BACKLOG_BYTES * (1 if verb == DATA else 2) and self._stalled():
                self._skipped += len(value) if isinstance(value, (bytes, memoryview)) else 1
                return
            self._queue(verb, stream, value)

    def flush(self) -> None:
        """Waits only while the backlog is full and the recorder is working through it."""
        with self._lock:
            if not self._feeding and not self._write():
                self._feeding = True
                Thread(target=self._feed, daemon=True).start()
        while self._backlog_bytes > MAX_BACKLOG_BYTES and not self._stalled():
            time.sleep(0.001)

    def send(self, verb: int, stream: int, value: object) -> None:
        self.add(verb, stream, value)
        self.flush()

    def close(self, outcome: dict[str, object]) -> None:
        """Ends the session. On return it is on the disk, unless the recorder is stuck or dead."""
        with self._lock:
            self._queue(RECORD, 0, ("end", outcome))
            self._closed = True
        self.flush()
        while self._backlog and time.monotonic() < self._moved + EXIT_SECONDS:
            time.sleep(0.001)
        with self._lock:
            self._backlog.clear()  # If any is left, the recorder will miss the end record and say so.
            os.close(self._pipe)
        if self._recorder < 0 or self._await_recorder():
            warn(f"the recorder stopped early, so the session {self.session_id} has a gap")
            report_death(self._store, self.session_id)

    def _await_recorder(self) -> int:
        """Returns the recorder's wait status, or 0 if it is still at work."""
        deadline = self._moved + EXIT_SECONDS
        while not (ended := os.waitpid(self._recorder, os.WNOHANG))[0] and time.monotonic() < deadline:
            time.sleep(0.001)
        return ended[1]

    def _stalled(self) -> bool:
        return time.monotonic() > self._moved + STALL_SECONDS

    def _report_skipped(self) -> None:
        if self._skipped:
            skipped, self._skipped = self._skipped, 0
            self._queue(SKIPPED, 0, skipped)

    def _queue(self, verb: int, stream: int, value: object) -> None:
        self._report_skipped()
        if not self._backlog:
            self._moved = time.monotonic()
        message = marshal.dumps((verb, time.time_ns(), stream, value))  # type: ignore[arg-type]
        self._backlog += len(message).to_bytes(LENGTH_BYTES), message
        self._backlog_bytes += LENGTH_BYTES + len(message)

    def _write(self) -> bool:
        """Writes, under the lock, what the pipe will take now. Returns whether that was all."""
        backlog = self._backlog
        while backlog:
            try:
                written = os.writev(self._pipe, backlog[:512])
            except BlockingIOError:
                return False
            except OSError:
                if not self._broken:
                    warn("the recorder has stopped; traffic still flows, but is no longer recorded")
                self._broken, written = True, self._backlog_bytes
            self._moved = time.monotonic()
            self._backlog_bytes -= written
            whole = 0
            while whole < len(backlog) and written >= len(backlog[whole]):
                written -= len(backlog[whole])
                whole += 1
            del backlog[:whole]
            if written:
                backlog[0] = memoryview(backlog[0])[written:]
        return True

    def _feed(self) -> None:
        room = select.poll()
        room.register(self._pipe, select.POLLOUT)
        while True:
            room.poll()
            with self._lock:
                self._report_skipped()
                if self._write():
                    self._feeding = False
                    return


def _become_recorder(pipe: int, store: str | None, session_id: str) -> None:
    """Leaves the proxy's process group and streams, so that it can outlive the proxy and finish the record."""
    status = 1
    try:
        os.setsid()
        for number in signal.sigpending():  # It was meant for the group that this process has just left.
            signal.sigwait([number])
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.dup2(pipe, 0)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.closerange(3, 1024)
        record(0, store, session_id)
        status = 0
    finally:
        os._exit(status)
