"""Writes canonical events as a wakeprint trace. Its own recorder is too slow for large ones."""

import json
from hashlib import sha256

from benchmarks.harness import PEERS, command

_TYPES = {"tool.call": "tool_call", "tool.result": "tool_result", "llm.response": "llm_response"}


def _payload(event):
    data = event.data
    if event.kind == "tool.call":
        arguments = data.get("input")
        return {"tool": data["tool"], "args": [], "kwargs": arguments if isinstance(arguments, dict) else {"input": arguments}}
    if event.kind == "tool.result":
        return {"tool": data.get("tool"), "result": data.get("output")}
    message = {"role": data.get("role", "assistant"), "content": data.get("text")}
    if event.kind == "llm.response":
        return {"provider": "openai", "response": {"choices": [{"message": message}]}}
    return {"provider": "openai", "request": {"messages": [message]}}


def steps_of(events):
    """(record number, wakeprint's type, payload) for each event that it has a type for."""
    kept = (event for event in events if event.kind in _TYPES or event.kind == "message")
    return [(event.seq, _TYPES.get(event.kind, "llm_request"), _payload(event)) for event in kept]


def write_trace(root, name, steps):
    """`steps` are (type, payload). Flags must already be in the payloads, as wakeprint adds them on recording."""
    previous, lines = "0" * 64, []
    for seq, (kind, payload) in enumerate([("session_start", None), *steps, ("session_end", {"status": "ok"})]):
        line = {"seq": seq, "type": kind, "ts": 1798844007.5 + seq, "session_id": name, "prev_hash": previous}
        line |= {"name": name, "metadata": {}} if payload is None else {"payload": payload}
        canonical = json.dumps(line, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        previous = sha256(canonical.encode()).hexdigest()
        lines.append(json.dumps(line | {"hash": previous}, ensure_ascii=False) + "\n")
    root.mkdir(exist_ok=True)
    (root / f"{name}.jsonl").write_text("".join(lines))


def wakeprint(root, *arguments):
    return command(PEERS / "wakeprint", "--root", root, *arguments, status=None)
