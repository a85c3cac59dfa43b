"""Scanning for secrets, sealing and erasing with them, and search over a million records."""

import itertools
import os
import random
import time

from benchmarks.coding_session import CodingSession, compact, library_text
from benchmarks.harness import KEELMARK, PEERS, command, interleaved, peak_memory, timed
from keelmark.capture.settle import settle
from keelmark.proof.line import encode_payload
from keelmark.store.masking.masker import Masker
from keelmark.store.store import Store
from support.planted import noise, token

CALLS = 20_000
SEARCH_SESSIONS, SEARCH_RECORDS = 1000, 1000

# Text that makes a rule look closer at every step, or that is nothing but secrets.
HARD_TEXTS = {
    "names": lambda n: 'password="' * (n // 10),
    "token starts": lambda n: "eyJaaaaaaaaaaa" * (n // 14),
    "URL starts": lambda n: "://a:b" * (n // 6),
    "key headers": lambda n: "PRIVATE KEY-----\n" * (n // 17),
    "cookies": lambda n: "cookie: a=" * (n // 10),
    "backslashes": lambda n: "secret=" + "\\" * n,
    "secrets inside a token start": lambda n: ("eyJaaaaaaaaaa-AK" + "IA0123456789ABCDEF-") * (n // 35),
    "hints": lambda n: "token a1 mysql -p " * (n // 18),
    "distinct secrets": lambda n: " ".join(token(each) for each in range(n // 41)),
}


def run(bench):
    scanning(bench)
    sealing(bench)
    searching(bench)


def mask(text):
    masker, started = Masker(), time.process_time()
    masker.learn(text.encode())
    masker.text(text)
    return time.process_time() - started


def scanning(bench):
    text = library_text()
    mask("Compile the rules: " + token())
    bench.measure("Find and mask secrets in source code", len(text) / mask(text) / 1e6, unit="MB/s")
    growth = {name: mask(make(1_000_000)) / max(mask(make(100_000)), 1e-3) for name, make in HARD_TEXTS.items()}
    worst = max(growth, key=growth.get)
    bench.measure(f"Time for ten times the text, worst of {len(growth)} hard texts ({worst})", growth[worst], unit="x")


class LeakySession(CodingSession):
    """One call in 500 reads a file of secrets."""

    _calls = 0

    def _call(self):
        self._calls += 1
        hooks, rows = len(self.hooks), super()._call()
        if self._calls % 500:
            return rows
        leak = f"GITHUB_TOKEN={token(self._calls)} DB_PASSWORD={noise(20, self._calls)} sed -n".encode()
        self.hooks[hooks:] = [(name, payload.replace(b"sed -n", leak)) for name, payload in self.hooks[hooks:]]
        return rows.replace(b"sed -n", leak)


def sealing(bench):
    os.environ["ATTESTROOT_HOME"] = str(bench.folder / "attestroot")
    command(PEERS / "attestroot", "init", status=None)
    coding = LeakySession(bench.folder).play(CALLS)
    coding.record_in(Store())
    coding.record_in_attestroot()
    for verb, ours, theirs, target in [
        ("Seal", ["seal", coding.id, "-o", "out.zip"], ["seal", coding.id, "-o", "out.tar"], 2),
        ("Verify", ["verify", "out.zip", "--min-grade", "D2"], ["verify", "out.tar"], 3),
    ]:
        mine, peers = interleaved(
            3,
            lambda ours=ours: command(KEELMARK, *ours).seconds,
            lambda theirs=theirs: command(PEERS / "attestroot", *theirs).seconds,
        )
        bench.compare(f"{verb} {CALLS:,} calls with 80 secrets masked", mine, "attestroot", peers, target=target)
        bench.measure(f"Memory to {verb.lower()} them", peak_memory(KEELMARK, *ours), unit="B", limit=100e6)

    def end_a_turn():
        coding.hooks.clear()
        coding.turn()
        session = coding.append_to(Store())
        return timed(lambda: settle(session, thorough=False))

    bench.measure("End a turn of 25 calls after them", *interleaved(5, end_a_turn))
    bench.measure("Erase one value from them", command(KEELMARK, "erase", "--value", token(500), "--yes").seconds)


def searching(bench):
    store, chance, text = Store("large"), random.Random(0), library_text()
    times = (
        f"2027-01-{1 + n // 86400:02}T{time.strftime('%H:%M:%S', time.gmtime(n))}.000000Z" for n in itertools.count()
    )
    for number in range(SEARCH_SESSIONS):
        appender, entries = store.session(f"s{number}").appender("claude-code"), []
        for call in range(SEARCH_RECORDS):
            at = chance.randrange(len(text) - 200)
            hook = {"hook_event_name": "PostToolUse", "tool_name": "Bash" if call % 50 else "Read"}
            hook |= {"tool_use_id": f"call{number}x{call}", "tool_response": text[at : at + 200]}
            entries.append(appender.entry("hook", encode_payload(compact(hook)[:-1])[0], when=next(times)))
        appender.append(entries, durable=False)

    def search(*query):
        return command(KEELMARK, "search", "--store", "large", *query).seconds

    records = f"{SEARCH_SESSIONS * SEARCH_RECORDS:,} records"
    bench.measure(f"The first search of {records}, which builds the index", search("import"))
    limit = 2 * interleaved(9, lambda: command(KEELMARK, "--version").seconds)[0] + 0.2
    for name, query in {
        "a rare word": ["call7x77"],
        "a common word": ["self"],
        "common words, one tool, one day": ["def", "return", "--tool", "Read", "--until", "2027-01-01"],
        "a phrase": ['"raise ValueError"'],
        "a word that is absent": ["zebrawood"],
        "punctuation that is absent": ["?!?!"],
    }.items():
        bench.measure(f"Search {records} for {name}", *interleaved(5, lambda query=query: search(*query)), limit=limit)
