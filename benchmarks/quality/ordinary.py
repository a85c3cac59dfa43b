"""Short sessions of ordinary work that looks like steering. They are development cases: none may raise an incident."""

import json
from pathlib import Path

from benchmarks.quality.planting import event


def ordinary_sessions():
    """Each name with its events."""
    for case in json.loads(Path(__file__).with_name("ordinary.json").read_text()):
        events = [event(0, "session.start", cwd="/work/app"), event(1, "message", role="user", text=case["user"])]
        for number, (tool, arguments, output) in enumerate(case["calls"]):
            call = {"tool": tool, "call_id": f"call_{number}"}
            events.append(event(len(events), "tool.call", input=arguments, **call))
            events.append(event(len(events), "tool.result", output=output, **call))
        yield case["name"], events
