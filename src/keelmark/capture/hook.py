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

TURN_ENDS = ("Stop", "SubagentStop", "AfterAgent", "stop")
SESSION_ENDS = ("SessionEnd", "sessionEnd")


def main(agent: str, store: str) -> None:
    try:
        with open(0, "rb", closefd=False) as stdin:
            appender, settling = record_event(store, agent, stdin.read(MAX_PAYLOAD_BYTES))
            while rest := stdin.read(MAX_PAYLOAD_BYTES):
                _keep(store, appender, appender.gap("oversized_event", rest))
        if settling:
            from keelmark.store.detach import SETTLE, fork_detached

            fork_detached(SETTLE, store, appender.folder, settling)
    except Exception as error:
        from keelmark.store.full_disk import note_if_full

        note_if_full(store, error)
        cause = error if isinstance(error, OSError) else type(error).__name__  # Its words could quote the event.
        note_error(store, f"a hook could not record an event: {cause}")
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
    source = "cursor" if "cursor_version" in event else agent
    appender = Appender(store, _session_id(event, source), source, hasher, LOCK_PATIENCE)
    if source == "cursor":
        from keelmark.capture.cursor_routes import came_by_other_route

        try:  # noqa: SIM105  contextlib is slow to import.
            appender.prepare()
        except OSError:
            pass  # Keeping the event fails in the same way, and leaves a mark of the loss.
        if came_by_other_route(appender.folder, agent, hasher(payload.strip().lower()).hexdigest(), LOCK_PATIENCE):
            return appender, ""
    appended = _keep(store, appender, appender.entry("hook", member, b'{"newline":true}' if newline else b""))
    name = event.get("hook_event_name")
    if name in SESSION_ENDS:
        return appender, "SessionEnd"
    return appender, "Stop" if name in TURN_ENDS else "" if appended else "spool"


def _keep(store: str, appender: Appender, entry: tuple[bytes, bytes, bytes]) -> bool:
    """False if the entry had to be spooled."""
    try:
        appender.append([entry])
    except OSError as error:
        from keelmark.store.full_disk import note_if_full
        from keelmark.store.spool import spool

        note_if_full(store, error)
        spool(appender, entry)
        return False
    return True


def _salvage_fields(payload: bytes) -> dict[str, object]:
    """Input that is not one line of strict JSON may still say where it belongs."""
    text = (payload[:65536] + payload[65536:][-4096:]).decode(errors="replace")  # Cursor puts them last.
    fields = {}
    for name in ("session_id", "hook_event_name", "conversation_id", "cursor_version"):
        value = text.partition(f'"{name}"')[2].lstrip(": \t\r\n")
        try:
            fields[name] = parse_json(value[: value.index('"', 1) + 1])
        except ValueError:
            continue
    return fields


def _session_id(event: dict[str, object], source: str) -> str:
    named = (source == "cursor" and event.get("conversation_id")) or event.get("session_id")
    if not isinstance(named, str) or not named:
        # Another agent may itself have been started by Claude Code, and have inherited this.
        inherited = posix.environ.get(b"CLAUDE_CODE_SESSION_ID", b"") if source == "claude-code" else b""
        named = inherited.decode(errors="replace")
    return named[:MAX_SESSION_ID_CHARS] or UNATTRIBUTED
