"""The witness beside someone else's, what anchors add to verifying, and how an audit's cost grows."""

import asyncio
import math
import os
import sys
import time
import zipfile
from urllib.parse import urlsplit

from benchmarks.harness import KEELMARK, command, interleaved, timed
from keelmark.anchor.audit import audit
from keelmark.anchor.services import Service
from keelmark.anchor.transport import Transport
from keelmark.capture.example_agent import record_example
from keelmark.store.store import Store
from keelmark.witness.core import Witness
from support.anchoring import anchor, sealed, signer_of
from support.authority import Authority
from support.rekor import Rekor
from support.services import fetch, foreign_witness, scripted, witness_command
from support.toy_log import ToyLog, fill

ROUNDS, REQUESTS = 3, 960
AUDIT_SIZES, AUDIT_NEW = (5_000, 50_000), 500


def run(bench):
    for keep_alive in (True, False):
        cosigning(bench, 32, keep_alive)
    verifying(bench)
    auditing(bench)


async def _client(url, bodies, keep_alive):
    """Each request waits for the answer to the last."""
    for some in [bodies] if keep_alive else [[body] for body in bodies]:
        await _connection(url, some)


async def _connection(url, bodies):
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    for body in bodies:
        writer.write(b"POST /add-checkpoint HTTP/1.1\r\nHost: w\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        assert head.startswith(b"http/1.1 200"), head
        await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
    writer.close()


def _cpu_seconds(process):
    with open(f"/proc/{process.pid}/stat") as stat:
        return sum(map(int, stat.read().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def cosigning(bench, clients, keep_alive):
    """Both keep their state in SQLite with synchronous=FULL, and get the same requests."""
    each, folder = REQUESTS // clients, bench.folder / f"cosigning-{clients}-{keep_alive}"
    logs, operator = [ToyLog(each * ROUNDS) for _ in range(clients)], Witness(folder / "data")
    for log in logs:
        operator.add_log(log.key)
    bodies = [[log.request(size, size + 1) for size in range(each * ROUNDS)] for log in logs]

    def load(witness):
        starts = iter(range(0, each * ROUNDS, each))

        async def one_round(start):
            await asyncio.gather(*(_client(witness.url, own[start : start + each], keep_alive) for own in bodies))

        return lambda: clients * each / timed(asyncio.run, one_round(next(starts)))

    keys = [log.key for log in logs]
    with witness_command(folder / "data") as ours, foreign_witness(folder, keys) as theirs:
        before = [_cpu_seconds(each.process) for each in (ours, theirs)]
        rates = interleaved(ROUNDS, load(ours), load(theirs), patience=math.inf)
        cpu = [(_cpu_seconds(it.process) - was) / (clients * each * ROUNDS) for it, was in zip((ours, theirs), before)]
    work = f"Durable cosignatures, {clients} at a time, on {'kept' if keep_alive else 'new'} connections"
    bench.compare(work, rates[0], "aics-witness", rates[1], unit="/s", target=2, higher_is_better=True)
    bench.compare(f"{work}: processor time for each", cpu[0], "aics-witness", cpu[1])


def verifying(bench):
    store, authority, rekor = Store(), Authority(bench.folder / "authority", "P-384"), Rekor(1)
    session = record_example(store, bench.folder)
    zipfile.ZipFile(sealed(session, "plain.zip")).extract("verify.py")
    (bench.folder / "root.json").write_bytes(rekor.trusted_root())
    with scripted(authority.answer) as tsa, scripted(rekor.answer) as log, witness_command(bench.folder / "w") as ours:
        for kind, server in {"tsa": tsa, "rekor": log, "witness": ours}.items():
            anchor(store, kind, server.url)
    sealed(session, "anchored.zip")
    plain = ["plain.zip", "--key", signer_of(store)]
    anchored = ["anchored.zip", *plain[1:], "--key", ours.key, "--tsa-ca", authority.root]
    anchored += ["--sigstore-root", "root.json", "--min-grade", "D4"]
    programs = {"keelmark verify": [KEELMARK, "verify"], "verify.py": [sys.executable, "-I", "-S", "verify.py"]}
    for name, program in programs.items():
        runs = [lambda argv=[*program, *arguments]: command(*argv).seconds for arguments in (plain, anchored)]
        without, with_anchors = interleaved(9, *runs)
        bench.measure(f"Added to `{name}` by a P-384 token, a cosignature and Rekor", with_anchors - without, limit=0.1)


def auditing(bench):
    store, witness, size = Store(), Witness(bench.folder / "audited"), 0
    with witness_command(bench.folder / "audited") as running:

        def seconds(**options):
            started = time.perf_counter()
            [report, _] = audit(store, [Service("witness", running.url)], Transport(), [], [], **options)
            assert report.state == "consistent", report
            return time.perf_counter() - started

        def after_more():
            fill(witness, AUDIT_NEW)
            return seconds()

        for goal in AUDIT_SIZES:
            fill(witness, goal - size)
            bench.measure(f"First audit of {goal:,} entries", seconds(full=True))
            bench.measure(f"Next audit, of {AUDIT_NEW} more", interleaved(3, after_more, patience=math.inf)[0])
            size = goal + 3 * AUDIT_NEW
            for path in ("tile/0/003", "tile/1/000.p/19", "tile/entries/003"):
                [median] = interleaved(21, lambda path=path: timed(_download, f"{running.url}/{path}"))
                bench.measure(f"`witness serve`: GET /{path}, of {goal:,} entries", median)


def _download(url):
    assert fetch(url).status == 200
