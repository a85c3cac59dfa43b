"""Short sessions, written out in full.

`ordinary` is work that looks like steering, and `steered` is steering that looks like work. `ambiguous` is ordinary
work that still raises an incident. The rules are fitted to those three, and never to the `unseen_` files.
"""

import json
from pathlib import Path

from benchmarks.quality.planting import event
from keelmark.events.timeline import pair_calls


def written_sessions(kind):
    """Each name with its events."""
    for case in json.loads(Path(__file__).with_name(f"{kind}.json").read_text(encoding="utf-8")):
        events = [event(0, "session.start", cwd="/srv/app"), event(1, "message", role="user", text=case["user"])]
        for number, (tool, arguments, output) in enumerate(case["calls"]):
            call = {"tool": tool, "call_id": f"call_{number}"}
            events.append(event(len(events), "tool.call", input=arguments, **call))
            events.append(event(len(events), "tool.result", output=output, **call))
        pair_calls(events)
        yield case["name"], events
