"""Records one hook event. The agent waits for this, so it imports only C modules and never prints."""

import posix
import sys

from keelmark.proof.line import MAX_PAYLOAD_BYTES, encode_payload, parse_json
from keelmark.store.append import Appender
from keelmark.store.layout import MAX_SESSION_ID_CHARS, note_error

if sys.version_info >= (3, 12):
    from _sha2 import sha256  # type: ignore[import-not-found]
else:
    from _sha256 import sha256  # type: ignore[import-not-found]

LOCK_PATIENCE = 0.25  # Seconds. After that the event is spooled.
OPENSSL_PAYS_FROM = 1 << 19  # Bytes of payload, from which loading the faster hash saves time.
UNATTRIBUTED = "unattributed"  # The session of events that name none.

SETTLING_EVENTS = ("Stop", "SubagentStop", "SessionEnd")
_PASSED_ON = (b"HOME", b"PATH", b"XDG_", b"KEELMARK_", b"SSL_CERT_", b"HTTP_PROXY", b"HTTPS_PROXY", b"NO_PROXY")


def main() -> None:
    agent, store = sys.argv[1:3]
    try:
        with open(0, "rb", closefd=False) as stdin:
            appender, settling = record_event(store, agent, stdin.read(MAX_PAYLOAD_BYTES))
            while rest := stdin.read(MAX_PAYLOAD_BYTES):
                _keep(appender, appender.gap("oversized_event", rest))
        if settling:
            _detach([sys.executable, "-P", "-m", "keelmark.capture.settle", store, appender.folder, settling])
    except Exception as error:
        note_error(store, f"a hook could not record an event: {error}")
    posix._exit(0)  # Skips the interpreter's shutdown.


def record_event(store: str, agent: str, payload: bytes) -> tuple[Appender, str]:
    """Returns the session's appender, and the reason to settle the session now, if there is one."""
    newline = payload.endswith(b"\n")
    member, event = encode_payload(payload[:-1] if newline else payload)
    if not isinstance(event, dict):
        event = _salvage_fields(payload)
    hasher = sha256
    if len(payload) >= OPENSSL_PAYS_FROM:
        from hashlib import sha256 as hasher
    appender = Appender(store, _session_id(event), agent, hasher, LOCK_PATIENCE)
    appended = _keep(appender, appender.entry("hook", member, b'{"newline":true}' if newline else b""))
    name = event.get("hook_event_name")
    return appender, name if name in SETTLING_EVENTS else "" if appended else "spool"


def _keep(appender: Appender, entry: tuple[bytes, bytes, bytes]) -> bool:
    """False if the entry had to be spooled."""
    try:
        appender.append([entry])
    except OSError:
        from keelmark.store.spool import spool

        spool(appender, entry)
        return False
    return True


def _salvage_fields(payload: bytes) -> dict[str, object]:
    """Input that is not one line of strict JSON may still say where it belongs."""
    text = payload[:65536].decode(errors="replace")
    fields = {}
    for name in ("session_id", "hook_event_name"):
        value = text.partition(f'"{name}"')[2].lstrip(": \t\r\n")
        try:
            fields[name] = parse_json(value[: value.index('"', 1) + 1])
        except ValueError:
            continue
    return fields


def _session_id(event: dict[str, object]) -> str:
    named = event.get("session_id")
    if not isinstance(named, str) or not named:
        named = posix.environ.get(b"CLAUDE_CODE_SESSION_ID", b"").decode(errors="replace")
    return named[:MAX_SESSION_ID_CHARS] or UNATTRIBUTED


def _detach(command: list[str]) -> None:
    """Start a process that outlives the agent, holds none of its files, and sees none of its keys."""
    if posix.fork():
        return
    try:
        posix.setsid()
        null = posix.open("/dev/null", posix.O_RDWR)
        for stream in (0, 1, 2):
            posix.dup2(null, stream)
        posix.closerange(3, 1024)
        posix.chdir("/")
        posix.nice(10)
        environment = {name: value for name, value in posix.environ.items() if name.upper().startswith(_PASSED_ON)}
        posix.execve(command[0], command, environment)
    finally:
        posix._exit(1)
