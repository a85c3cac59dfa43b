"""The hook under each coding agent's payloads, `sync` over many known transcripts, and a long Codex session."""

import json
import shlex
import sys
import uuid
from pathlib import Path

from benchmarks.harness import KEELMARK, command, interleaved, with_memory
from benchmarks.recording import ATTESTROOT_HOOK
from keelmark.capture.install.hooks import hook_command
from keelmark.store.store import Store

TRANSCRIPTS = 5000
OUTPUT = "src/module.py:12: a line that a search found\n" * 45
CALL = {"session_id": "s", "tool_name": "Bash", "tool_input": {"command": "grep -rn line"}, "tool_use_id": "call"}
PAYLOADS = {
    "codex": CALL | {"hook_event_name": "PostToolUse", "tool_response": OUTPUT},
    "gemini": CALL | {"hook_event_name": "AfterTool", "tool_response": {"llmContent": OUTPUT}},
    "cursor": CALL | {"hook_event_name": "postToolUse", "tool_output": OUTPUT, "cursor_version": "1"},
}


def run(bench):
    for agent in PAYLOADS:
        one_hook(bench, agent)
    long_rollout(bench)
    idle_sync(bench)


def one_hook(bench, agent):
    ours = shlex.split(hook_command(agent, Store(bench.folder / agent)).partition(" >")[0])
    payload, peers_payload = (json.dumps(PAYLOADS[name]).encode() for name in (agent, "codex"))
    mine, floor, peers = interleaved(
        60,
        lambda: command(*ours, stdin=payload).seconds,
        lambda: command(sys.executable, "-I", "-S", "-c", "pass").seconds,
        lambda: command(*ATTESTROOT_HOOK, stdin=peers_payload).seconds,
    )
    bench.compare(f"One {agent} hook", mine, "attestroot's Claude Code hook", peers, target=4)
    bench.compare(f"One {agent} hook", mine, "`python -I -S -c pass`", floor, target=0.8)


def write_rollout(folder, number, calls):
    thread = str(uuid.UUID(int=number))
    path = folder / f"rollout-2027-01-01T10-00-00-{thread}.jsonl"
    folder.mkdir(parents=True, exist_ok=True)
    with open(path, "w") as file:
        print(json.dumps({"type": "session_meta", "payload": {"id": thread}}), file=file)
        for call in range(calls):
            asked = {"type": "function_call", "name": "exec_command", "arguments": f'{{"cmd":"grep {call}"}}'}
            for row in (asked, {"type": "function_call_output", "output": OUTPUT}):
                print(json.dumps({"type": "response_item", "payload": row | {"call_id": f"call_{call}"}}), file=file)
    return path


def long_rollout(bench):
    for calls in (2000, 20_000):
        importing = KEELMARK, "import", "codex", write_rollout(bench.folder / "long", calls, calls), "--store"
        cost = with_memory(*importing, f"timed{calls}")
        bench.measure(f"Import a rollout of {calls:,} calls", cost.seconds)
        bench.measure("Memory to import it", cost.memory, unit="B", limit=200e6)
        bench.measure("Verify it", command(KEELMARK, "verify", "last", "--store", f"timed{calls}").seconds)


def idle_sync(bench):
    for number in range(TRANSCRIPTS):
        write_rollout(Path.home() / f".codex/sessions/2027/01/{number % 28 + 1:02}", number, 5)
    bench.measure(f"First `sync` of {TRANSCRIPTS:,} transcripts", command(KEELMARK, "sync").seconds)
    bench.measure("`sync` with nothing new", *interleaved(3, lambda: command(KEELMARK, "sync").seconds))
    watched = (
        "import sys; from keelmark.capture.sync import Intake; from keelmark.store.store import Store;"
        "sys.addaudithook(lambda event, details: event == 'open' and print(details[0])); Intake(Store()).sync()"
    )
    opened = command(sys.executable, "-c", watched).output.count(b"/rollout-")
    bench.measure("Transcripts that it opens", opened, unit="files", limit=0)
    bench.measure("`status` over them", command(KEELMARK, "status", status=None).seconds)
