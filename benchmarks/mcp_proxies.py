"""What each MCP proxy adds to a round trip, to the first streamed event, and to a server's start."""

import json
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

from benchmarks.harness import KEELMARK, PEERS, interleaved

TURNS = 10  # Each contender makes its calls back to back, in this many turns.
PAUSE_SECONDS = 0.1  # After a turn, so that recording left over from it does not slow the next contender.

STDIO_SERVER = """
import json, sys
for line in sys.stdin.buffer:
    call = json.loads(line)
    content = [{"type": "text", "text": call["params"]["arguments"]["text"]}]
    print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": {"content": content}}), flush=True)
"""
HTTP_SERVER = """
import json, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HEAD = b"HTTP/1.1 200 OK\\r\\nContent-Type: text/event-stream\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n"

class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.wfile.write(HEAD)
        self.event({"method": "notifications/progress", "params": call["params"]["arguments"]})
        time.sleep(0.005)
        self.event({"id": call["id"], "result": {"content": []}})
        self.wfile.write(b"0\\r\\n\\r\\n")

    def event(self, message):
        data = f"data: {json.dumps({'jsonrpc': '2.0', **message})}\\n\\n".encode()
        self.wfile.write(b"%x\\r\\n%b\\r\\n" % (len(data), data))

ThreadingHTTPServer.handle_error = lambda *_: None
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""
WRAPPERS = {
    "direct": [],
    "keelmark": [KEELMARK, "mcp", "wrap", "--"],
    "aileron": [PEERS / "aileron", "proxy", "--log", "aileron.jsonl", "--capture-content", "--"],
    "attestroot": [PEERS / "attestroot", "mcp", "wrap", "--"],
    "wakeprint": [PEERS / "wakeprint", "--root", "wakeprint", "mcp-proxy", "--"],
}


def request(number, size):
    text = ('A line of some file that a tool has read, with a "quoted" word.\n' * (size // 60))[:size]
    params = {"name": "echo", "arguments": {"text": text}}
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}).encode() + b"\n"


@contextmanager
def started(command, stop="communicate"):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, bufsize=1 << 20, **pipes) as process:
        try:
            yield process
        finally:
            getattr(process, stop)()


def round_trip(process, line):
    begun = time.perf_counter()
    process.stdin.write(line)
    process.stdin.flush()
    answer = process.stdout.readline()
    seconds = time.perf_counter() - begun
    assert len(answer) > len(line) - 100, answer
    return seconds


def first_event(connection, line):
    begun = time.perf_counter()
    connection.request("POST", "/mcp", line, {"Content-Type": "application/json", "Accept": "text/event-stream"})
    response = connection.getresponse()
    first = response.readline()
    seconds = time.perf_counter() - begun
    assert b"progress" in first and b"result" in response.read()
    return seconds


def added_delays(measure, contenders, size, calls):
    """Yields the median and then the p99 of each contender, less the same percentile with no proxy."""
    samples = {name: [] for name in contenders}
    for turn in range(TURNS + 1):
        for name, contender in contenders.items():
            count = calls.get(name, calls["direct"]) // TURNS if turn else 1  # The first turn warms up.
            taken = [measure(contender, request(len(samples[name]) + number, size)) for number in range(count)]
            samples[name] += taken if turn else []
            time.sleep(PAUSE_SECONDS)
    for label, place in (("median", 49), ("p99", 98)):
        found = {name: statistics.quantiles(each, n=100, method="inclusive")[place] for name, each in samples.items()}
        direct = found.pop("direct")
        yield label, {name: max(seconds - direct, 1e-6) for name, seconds in found.items()}


def stdio_round_trips(bench):
    slow = {"attestroot": 10, "wakeprint": 10}  # They take most of a second for each large call.
    for label, size, calls in (
        ("1 kB", 1000, {"direct": 2000, "wakeprint": 200}),
        ("1 MB", 10**6, {"direct": 200} | slow),
    ):
        with ExitStack() as stack:
            server = [sys.executable, "-c", STDIO_SERVER]
            proxies = {name: stack.enter_context(started([*front, *server])) for name, front in WRAPPERS.items()}
            for percentile, added in added_delays(round_trip, proxies, size, calls):
                ours, best = added.pop("keelmark"), min(added, key=added.get)
                bench.compare(
                    f"`mcp wrap`: added to a {label} round trip, {percentile}", ours, best, added[best], target=2
                )


def stdio_start(bench):
    def first_answer():
        begun = time.perf_counter()
        with started([*WRAPPERS["keelmark"], "cat"]) as process:
            round_trip(process, request(1, 100))
            seconds = time.perf_counter() - begun
        time.sleep(0.3)  # keelmark signs a head as it ends.
        return seconds

    bench.measure("`mcp wrap`: start to first answer", interleaved(9, first_answer)[0])


def http(bench):
    with started([sys.executable, "-c", HTTP_SERVER], "terminate") as server:
        direct = f"127.0.0.1:{int(server.stdout.readline())}"
        command = [KEELMARK, "mcp", "serve", "--json", "--port", "0", "--upstream", f"http://{direct}/mcp"]
        with started(command, "terminate") as proxy:
            proxied = urlsplit(json.loads(proxy.stdout.readline())["url"]).netloc
            connections = {"direct": HTTPConnection(direct), "keelmark": HTTPConnection(proxied)}
            for percentile, added in added_delays(first_event, connections, 1000, {"direct": 300}):
                limit = 0.003 if percentile == "median" else None
                bench.measure(f"`mcp serve`: added to the first event, {percentile}", added["keelmark"], limit=limit)


def run(bench):
    stdio_round_trips(bench)
    stdio_start(bench)
    http(bench)
