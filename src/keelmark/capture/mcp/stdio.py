"""`keelmark mcp wrap`: relays a server's standard streams byte for byte, and taps them.

A client waits for this to start, so it imports only C modules.
"""

import _signal  # type: ignore[import-not-found]
import os
import select
import time
from _thread import start_new_thread

from keelmark.capture.mcp.processes import TERM_SECONDS, end_group, signal_group
from keelmark.capture.mcp.tap import CLOSE, DATA, OPEN, SERVER, Tap, warn, widen_pipe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

QUIET_SECONDS = 5.0  # Once the client has gone, a server may be silent for this long before it is ended.
DRAIN_SECONDS = 60.0  # And it may go on answering for this long.

_READ_BYTES = 1 << 18
_PASSED_ON = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM, _signal.SIGUSR1, _signal.SIGUSR2)
_NEVER = float("inf")


def wrap(command: list[str], name: str | None, store: str | None) -> "NoReturn":
    """Run `command` as the server, and end this process as the server ended."""
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)  # If it were ignored, the exit status would be lost.
    (server_input, to_server), (from_server, server_output) = os.pipe(), os.pipe()
    try:
        server = os.posix_spawnp(
            command[0],
            command,
            _environment_as_given(),
            file_actions=[(os.POSIX_SPAWN_DUP2, server_input, 0), (os.POSIX_SPAWN_DUP2, server_output, 1)],
            setpgroup=0,
            setsigdef=(_signal.SIGPIPE, _signal.SIGXFSZ),  # Python ignores these.
        )
    except (OSError, ValueError) as error:
        warn(f"cannot start {command[0]!r}: {getattr(error, 'strerror', error)}. Check the command after `--`")
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)
    os.close(server_input)
    os.close(server_output)
    program = os.path.basename(command[0])  # Its arguments are left out, as they often hold credentials.
    tap = Tap(store, {"name": name or program, "transport": "stdio", "program": program})
    tap.add(SERVER, 0, server)
    widen_pipe(to_server)
    widen_pipe(from_server)
    status = _Supervisor(server, _Pump(tap, 0, "client", 0, to_server), _Pump(tap, 1, "server", from_server, 1)).run()
    tap.close({"exit_status": status} if status >= 0 else {"signal": -status})
    _exit_like(status)


def _environment_as_given() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to an environment that names no locale. Linux keeps the original."""
    try:
        with open("/proc/self/environ", "rb") as original:
            pairs = [each.partition(b"=") for each in original.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, _, value in pairs if name}


class _Pump:
    """Copies one direction. When either end closes, so does the other."""

    def __init__(self, tap: Tap, stream: int, sender: str, source: int, sink: int) -> None:
        self._tap, self._stream, self._source, self._sink = tap, stream, source, sink
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self.done = self.busy = False
        self.last_active = time.monotonic()
        tap.send(OPEN, stream, ("lines", {"from": sender}))

    def run(self, wake: int) -> None:
        tap, stream = self._tap, self._stream
        try:
            while data := self._read():
                self.busy = True
                tap.add(DATA, stream, data)
                self._write(data)
                tap.flush()
                self.busy, self.last_active = False, time.monotonic()
        except OSError:
            pass
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, self._sink)  # Closes it, but keeps its number from being used again.
        os.dup2(null, self._source)
        tap.send(CLOSE, stream, None)
        self.done = True
        os.write(wake, b"\0")

    def has_work(self) -> bool:
        return not self.done and (bool(select.select([self._source], [], [], 0)[0]) or self.busy)

    def _read(self) -> memoryview:
        while True:
            try:
                return self._buffer[: os.readv(self._source, [self._buffer])]
            except BlockingIOError:  # The client chose the mode of our standard streams.
                select.select([self._source], [], [])

    def _write(self, rest: memoryview) -> None:
        while rest:
            try:
                rest = rest[os.write(self._sink, rest) :]
            except BlockingIOError:
                select.select([], [self._sink], [])


class _Supervisor:
    """Passes signals on, and sees that the server ends when the client has gone."""

    def __init__(self, server: int, requests: _Pump, replies: _Pump) -> None:
        self._server, self._requests, self._replies = server, requests, replies
        self._client_left = self._kill_at = _NEVER
        self._signalled = False
        self._woken, wake = os.pipe()
        os.set_blocking(wake, False)
        _signal.set_wakeup_fd(wake)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        for number in _PASSED_ON:
            _signal.signal(number, self._pass_on)
        self._events = select.poll()
        self._events.register(self._woken, select.POLLIN)
        self._events.register(0, 0)  # Shows a hang-up even while a server that reads nothing blocks the pump.
        start_new_thread(requests.run, (wake,))
        start_new_thread(replies.run, (wake,))

    def run(self) -> int:
        """The server's exit status, or minus the signal that ended it."""
        while not (ended := os.waitpid(self._server, os.WNOHANG))[0]:
            now = time.monotonic()
            if self._requests.done:
                self._client_left = min(self._client_left, now)
            if now > self._kill_at:
                signal_group(self._server, _signal.SIGKILL)
            elif self._kill_at == _NEVER and now > self._end_of_grace(now):
                signal_group(self._server, _signal.SIGTERM)
                self._kill_at = now + TERM_SECONDS
            self._wait(None if self._client_left == self._kill_at == _NEVER else 100)
        self._signalled = False
        self._drain()
        end_group(self._server)
        self._drain()
        return os.waitstatus_to_exitcode(ended[1])

    def _end_of_grace(self, now: float) -> float:
        active = now if self._replies.busy else max(self._requests.last_active, self._replies.last_active)
        return min(max(active, self._client_left) + QUIET_SECONDS, self._client_left + DRAIN_SECONDS)

    def _drain(self) -> None:
        """Deliver the last output. A process that the server left may keep the pipe open for ever."""
        quiet, limit = 0, min(self._kill_at + TERM_SECONDS, time.monotonic() + DRAIN_SECONDS)
        while not self._replies.done and quiet < 5 and not self._signalled and time.monotonic() < limit:
            quiet = 0 if self._replies.has_work() else quiet + 1
            self._wait(50)

    def _wait(self, milliseconds: int | None) -> None:
        for file, events in self._events.poll(milliseconds):
            if file == self._woken:
                os.read(file, 4096)
                continue
            self._events.unregister(file)
            if events & select.POLLHUP:
                self._client_left = min(self._client_left, time.monotonic())

    def _pass_on(self, number: int, _frame: object) -> None:
        signal_group(self._server, number)
        self._signalled = True
        if number == _signal.SIGTERM:
            self._kill_at = min(self._kill_at, time.monotonic() + QUIET_SECONDS)


def _exit_like(status: int) -> "NoReturn":
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The crash is the server's, and so is the core file.
        if -status != _signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)
