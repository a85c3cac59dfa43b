"""Records one hook event. The agent waits for this, so it imports only C modules and never prints."""

import posix
import sys

from keelmark.agents.hook_facts import HookFacts, read_hook_facts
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
    agents = read_hook_facts()
    source = next((each for each in agents if each.name == agent), None) or HookFacts({"name": agent})
    if not isinstance(event, dict):
        event = _salvage_fields(payload, [source, *agents])
    hasher = sha256
    if len(payload) >= OPENSSL_PAYS_FROM:
        from hashlib import sha256 as hasher
    source = next((each for each in agents if each.marker and each.marker in event), source)
    appender = Appender(store, _session_id(event, source), source.name, hasher, LOCK_PATIENCE)
    if source.marker:
        from keelmark.capture.hook_routes import came_by_other_route

        try:  # noqa: SIM105  contextlib is slow to import.
            appender.prepare()
        except OSError:
            pass  # Keeping the event fails in the same way, and leaves a mark of the loss.
        if came_by_other_route(appender.folder, agent, hasher(payload.strip().lower()).hexdigest(), LOCK_PATIENCE):
            return appender, ""
    appended = _keep(store, appender, appender.entry("hook", member, b'{"newline":true}' if newline else b""))
    name = event.get("hook_event_name")
    if name in source.session_ends:
        return appender, "SessionEnd"
    return appender, "Stop" if name in source.turn_ends else "" if appended else "spool"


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


def _salvage_fields(payload: bytes, agents: list[HookFacts]) -> dict[str, object]:
    """Input that is not one line of strict JSON may still say where it belongs."""
    text = (payload[:65536] + payload[65536:][-4096:]).decode(errors="replace")  # Some agents put them last.
    fields = {}
    for name in {name for agent in agents for name in ("hook_event_name", agent.marker, *agent.session_fields) if name}:
        value = text.partition(f'"{name}"')[2].lstrip(": \t\r\n")
        try:
            fields[name] = parse_json(value[: value.index('"', 1) + 1])
        except ValueError:
            continue
    return fields


def _session_id(event: dict[str, object], source: HookFacts) -> str:
    named = next(filter(None, map(event.get, source.session_fields)), None)
    if not isinstance(named, str):
        # Only the agent's own variable counts: another agent may have started it, and passed its own on.
        named = posix.environ.get(source.session_variable.encode(), b"").decode(errors="replace")
    return named[:MAX_SESSION_ID_CHARS] or UNATTRIBUTED
