"""The hook, the real client's delay, the end of a turn, importing, sealing, verifying and erasing."""

import os
import shlex
import statistics
import sys
from itertools import pairwise

from benchmarks.coding_session import CodingSession, LeakySession
from benchmarks.harness import (
    KEELMARK,
    PEERS,
    PROJECT,
    command,
    disk_bytes,
    interleaved,
    peak_memory,
    timed,
    with_memory,
)
from keelmark.capture.install.hooks import hook_command
from keelmark.capture.settle import settle
from keelmark.store.store import Store
from support.planted import token
from support.rigs.claude_code import CLIENT, run_claude, write_settings

ATTESTROOT_HOOK = [PEERS / "python", "-m", "attestroot.hooks.capture"]


def run(bench):
    os.environ["ATTESTROOT_HOME"] = str(bench.folder / "attestroot")
    command(PEERS / "attestroot", "init", status=None)
    for calls in (450, 20_000):
        coding = CodingSession(bench.folder, seed=calls).play(calls)
        session = coding.record_in(Store())
        coding.record_in_attestroot()
        sizes = disk_bytes(session.folder), "its transcript", coding.transcript.stat().st_size
        bench.compare(f"Disk for an idle session, {calls:,} calls", *sizes, unit="B", target=1)
        theirs = seal_and_verify(bench, coding, calls)
        one_hook(bench, coding, calls)
        (seconds,) = interleaved(5, lambda coding=coding: end_a_turn(coding, Store()))
        bench.measure(f"End a turn of 25 calls, after {calls:,}", seconds)
    with_secrets(bench, calls, theirs)
    client_delay(bench)
    large_import(bench)


def seal_and_verify(bench, coding, calls):
    """Returns the peer's seconds for each."""
    large, times = calls > 1000, []
    for verb, ours, theirs, target in [
        ("Seal", ["seal", coding.id, "-o", f"{calls}.zip", "--yes"], ["seal", coding.id, "-o", f"{calls}.tar"], 2),
        ("Verify", ["verify", f"{calls}.zip", "--min-grade", "D2"], ["verify", f"{calls}.tar"], 2),
    ]:
        mine, peers = interleaved(
            3 if large else 9,
            lambda ours=ours: command(KEELMARK, *ours).seconds,
            lambda theirs=theirs: command(PEERS / "attestroot", *theirs).seconds,
        )
        bench.compare(f"{verb} {calls:,} calls", mine, "attestroot", peers, target=target if large else 1)
        times.append(peers)
        if large:
            bench.measure(f"Memory to {verb.lower()} them", peak_memory(KEELMARK, *ours), unit="B", limit=100e6)
    mine, peers = (os.path.getsize(f"{calls}.{suffix}") for suffix in ("zip", "tar"))
    bench.compare(f"Bundle of {calls:,} calls", mine, "attestroot", peers, unit="B", target=3 if large else None)
    return times


def with_secrets(bench, calls, peers):
    """The peer masks nothing, so its times for as many calls stand."""
    coding, store = LeakySession(bench.folder).play(calls), Store("leaky")
    coding.record_in(store)
    for verb, words, theirs, target in [
        ("Seal", ["seal", coding.id, "-o", "leaky.zip", "--store", "leaky"], peers[0], 2),
        ("Verify", ["verify", "leaky.zip", "--min-grade", "D2"], peers[1], 2),
    ]:
        cost = with_memory(KEELMARK, *words)
        work = f"{verb} {calls:,} calls with {calls // 250} secrets masked"
        bench.compare(work, cost.seconds, "attestroot", theirs, target=target)
        bench.measure(f"Memory to {verb.lower()} them", cost.memory, unit="B", limit=100e6)
    bench.measure("End a turn of 25 calls after them", *interleaved(5, lambda: end_a_turn(coding, store)))
    erasing = KEELMARK, "erase", "--value", token(500), "--yes", "--store", "leaky"
    bench.measure("Erase one value from them", command(*erasing).seconds)


def one_hook(bench, coding, calls):
    ours = shlex.split(hook_command("claude-code", Store()).partition(" >")[0])
    batch, result = (coding.take_hooks([name])[0] for name in ("PostToolBatch", "PostToolUse"))
    mine, floor, peers = interleaved(
        60,
        lambda: command(*ours, stdin=batch).seconds,
        lambda: command(sys.executable, "-I", "-S", "-c", "pass").seconds,
        lambda: command(*ATTESTROOT_HOOK, stdin=result).seconds,
    )
    bench.compare(f"One hook, after {calls:,} calls", mine, "attestroot", peers, target=4)
    bench.compare(f"One hook, after {calls:,} calls", mine, "`python -I -S -c pass`", floor, target=0.8)


def end_a_turn(coding, store):
    coding.hooks.clear()
    coding.turn()
    session = coding.append_to(store)
    return timed(lambda: settle(session, thorough=False))


def client_delay(bench):
    """The time between the real client's model requests, with one `echo` between each two."""
    steps = [{"calls": [{"name": "Bash", "input": {"command": f"echo {n}"}}]} for n in range(40)]
    scenario, homes = {"runs": [{"prompt": "Count. [script:main]"}], "scripts": {"main": steps}}, iter(range(100))

    def per_call(recorder, event="PostToolUse", argv=ATTESTROOT_HOOK, **handler):
        home = bench.folder / f"client{next(homes)}"
        handler |= {"type": "command", "command": shlex.join(map(str, argv))}
        write_settings(home, hooks={event: [{"hooks": [handler]}]} if recorder in ("attestroot", "floor") else {})
        if recorder == "keelmark":
            command(KEELMARK, "init", "--agent", "claude-code", "--yes", env=os.environ | {"HOME": str(home)})
        _, model = run_claude(PROJECT / ".tools" / CLIENT, scenario, home)
        return statistics.median(later - earlier for earlier, later in pairwise(model.request_times))

    bare, mine, blocking, background, floor = interleaved(
        5,
        lambda: per_call(None),
        lambda: per_call("keelmark"),
        lambda: per_call("attestroot"),
        lambda: per_call("attestroot", **{"async": True}),
        lambda: per_call("floor", "PreToolUse", [sys.executable, "-I", "-S", "-c", "pass"]),
        patience=40,
    )
    work = "Delay per call in the real Claude Code"
    bench.compare(work, mine - bare, "attestroot, blocking", blocking - bare, target=2)
    bench.compare(work, mine - bare, "attestroot, async", background - bare, target=2)
    bench.compare(work, mine - bare, "one blocking `python -I -S -c pass`", floor - bare)


def large_import(bench):
    coding = CodingSession(bench.folder, seed=1)
    coding.turn()
    while coding.transcript.stat().st_size < 1e9:
        coding.turn(1000)
        coding.hooks.clear()
    cost = with_memory(KEELMARK, "import", "claude-code", coding.transcript, "--store", "large")
    bench.measure("Import a 1 GB transcript", cost.seconds)
    bench.measure("Memory to import it", cost.memory, unit="B", limit=200e6)
