"""Runs wakeprint on the same sessions. It is credited whenever it links the planted result to the planted call."""

import json
import re
import socket
import sys

from benchmarks.harness import PEERS, command
from benchmarks.wakeprint_trace import flagged, steps_of, write_trace

_TRACE_ALL = """
import sys
from wakeprint.cli import main
root = sys.argv[1]
for name in sys.argv[2:]:
    print("SESSION", name)
    sys.argv = ["wakeprint", "--root", root, "incident", name]
    try:
        main()
    except SystemExit:
        pass
"""


def judge(folder, planted, hosts):
    """(traced, raised) for each planted session, and whether each untouched one has a tainted call."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("wakeprint has remote defaults, so run this under `unshare --net`.")
    sessions = [steps_of(each.events) for each in [*planted, *hosts]]
    distinct = list({json.dumps(step[1:]): step[1:] for steps in sessions for step in steps}.items())
    recorded = dict(zip([key for key, _ in distinct], flagged(folder, [step for _, step in distinct])))
    names = [f"20270101-000000-{number:08x}" for number in range(len(sessions))]
    for name, steps in zip(names, sessions):
        write_trace(folder / "traces", name, [recorded[json.dumps(step[1:])] for step in steps])
    printed = command(PEERS / "python", "-c", _TRACE_ALL, folder / "traces", *names).output.decode(errors="replace")
    links = [_links(text, steps) for text, steps in zip(re.split(r"(?m)^SESSION ", printed)[1:], sessions, strict=True)]
    found = [(each.origin, each.call) in linked for each, linked in zip(planted, links)]
    return [(each, each) for each in found], links[len(planted) :]


def _links(text, steps):
    """(origin, call) as our record numbers, for each call that it marks as tainted."""
    return {
        (steps[int(block.split()[0]) - 1][0], steps[int(call) - 1][0])
        for block in re.split(r"(?m)^origin seq ", text)[1:]
        for call in re.findall(r"-> seq (\d+) tool_call .*TAINT", block)
    }
