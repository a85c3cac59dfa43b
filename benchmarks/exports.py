"""Times `export` beside wakeprint's `siem`, and `report`, on a support agent's and a coding agent's sessions."""

from benchmarks.coding_session import CodingSession
from benchmarks.forensics import calls_of, record, record_for_peer
from benchmarks.harness import KEELMARK, command, interleaved, peak_memory
from benchmarks.wakeprint_trace import wakeprint
from keelmark.export.bundle import seal
from keelmark.store.store import Store


def run(bench):
    for events, words, poisoned in (100, 30, 1), (10_000, 30, 1), (10_000, 300, 1), (10_000, 30, 100):
        beside_wakeprint(bench, events, words, poisoned)
    for calls in 1000, 10_000:
        coding(bench, calls)


def beside_wakeprint(bench, events, words, poisoned):
    """Both verify the session, trace what is flagged, and write every event. Only keelmark traces every call."""
    store, root = (bench.folder / f"{name}-{events}-{words}-{poisoned}" for name in ("store", "traces"))
    session = record(store, calls_of(events, poisoned, words=words))
    command(KEELMARK, "sync", "--store", store)
    trace = record_for_peer(bench.folder, root, calls_of(events, poisoned, words=words))
    output = bench.folder / "export.ndjson"

    def seconds(cost):
        assert output.read_bytes().count(b"\n") >= events, cost.output[-500:]
        output.unlink()
        return cost.seconds

    for form in ("ecs", "ocsf"):
        ours, theirs = interleaved(
            3 if poisoned == 1 else 1,
            lambda form=form: seconds(command(KEELMARK, "export", session, "-f", form, "-o", output, "--store", store)),
            lambda form=form: seconds(wakeprint(root, "siem", trace, "--format", form, "-o", output)),
        )
        work = f"`export` as {form}, {events:,} events, tickets of {words} words, {poisoned} flagged"
        bench.compare(work, ours, "wakeprint", theirs, target=2)


def coding(bench, calls):
    bundle = bench.folder / f"coding-{calls}.zip"
    seal(CodingSession(bench.folder, calls).play(calls).record_in(Store(bench.folder / f"coding-{calls}")), bundle)
    work = f"a bundle of {calls:,} calls with 2 kB results"
    for name, arguments in {
        "`export` as ecs": ("export", bundle, "-f", "ecs", "-o", "out.ndjson"),
        "`export` as OTLP JSON": ("export", bundle, "-f", "otlp", "-o", "out.jsonl"),
        "`export` as OTLP protobuf": ("export", bundle, "-f", "otlp", "-o", "out.pb"),
        "`report` as HTML": ("report", bundle, "-o", "out.html"),
        "`report` as PDF": ("report", bundle, "-o", "out.pdf"),
    }.items():
        bench.measure(f"{name}, {work}", command(KEELMARK, *arguments).seconds)
    memory = peak_memory(KEELMARK, "export", bundle, "-f", "otlp", "-o", "out.jsonl")
    bench.measure(f"`export` as OTLP JSON, {work}: memory", memory, unit="B")
