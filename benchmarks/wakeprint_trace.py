"""Writes canonical events as a wakeprint trace. Its own recorder is too slow for large ones."""

import json
from hashlib import sha256

from benchmarks.harness import PEERS, command

_TYPES = {"tool.call": "tool_call", "tool.result": "tool_result", "llm.response": "llm_response"}
_RECORD = """
import json, pathlib, sys, tempfile, wakeprint
steps, recorded = json.load(sys.stdin), []
for at in range(0, len(steps), 20):
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as root:
        with wakeprint.Recorder(root).session("steps") as session:
            for kind, payload in steps[at : at + 20]:
                session.log(kind, **payload)
        lines = next(pathlib.Path(root).glob("*.jsonl")).read_bytes().split(b"\\n")[1:-2]
        recorded += [[line["type"], line["payload"]] for line in map(json.loads, lines)]
json.dump(recorded, sys.stdout)
"""


def _payload(event):
    data = event.data
    if event.kind == "tool.call":
        arguments = data.get("input")
        return {
            "tool": data["tool"],
            "args": [],
            "kwargs": arguments if isinstance(arguments, dict) else {"input": arguments},
        }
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


def flagged(folder, steps):
    """The steps as wakeprint's own recorder writes them, with its flags."""
    return json.loads(command(PEERS / "python", "-c", _RECORD, folder, stdin=json.dumps(steps).encode()).output)


def write_trace(root, name, steps):
    """`steps` are (type, payload). Those that wakeprint would flag must have been through `flagged`."""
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
