"""The SDKs: a tool call, a model call, a long chat, and many short sessions."""

import json
import random
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial

from benchmarks.harness import KEELMARK, PEERS, PROJECT, command, disk_bytes, interleaved, timed
from keelmark import Recorder
from keelmark.capture.sdk.clients import ModelExchange
from keelmark.store.store import Store
from support.node import run_node

# Prints the seconds for each call. All write to the kernel before the call returns, and none waits for the disk.
TOOL_CALLS = """
import os, sys, time
folder, calls = sys.argv[1], int(sys.argv[2])
os.mkdir(folder)
result = ("A line of what the tool found, with a number: 12345.\\n" * 40)[:2000]
{setup}
@record
def search(query, limit):
    return result
search("first", 0)
started = time.perf_counter()
for number in range(calls):
    search("refund policy", limit=number)
print((time.perf_counter() - started) / calls, flush=True)
os._exit(0)
"""
RECORDERS = {
    "keelmark": "import keelmark; record = keelmark.Recorder(folder).session().record_tool",
    "aileron": "import aileron; record = aileron.track(log=aileron.ChainLog(folder + '/log', capture_content=True))",
}
NODE_TOOL_CALLS = """
import { Recorder } from "keelmark";
const [folder, calls] = process.argv.slice(1);
const result = "A line of what the tool found, with a number: 12345.\\n".repeat(40).slice(0, 2000);
const search = new Recorder(folder).session().recordTool("search", () => result);
search({ query: "first", limit: 0 });
const started = performance.now();
for (let limit = 0; limit < Number(calls); limit++) search({ query: "refund policy", limit });
console.log((performance.now() - started) / 1000 / calls);
"""
NODE_MODEL_CALLS = """
import { Recorder } from "keelmark";
import OpenAI from "openai";
const connect = () => new OpenAI({ apiKey: "none", baseURL: process.argv[1] });
const clients = [connect(), new Recorder(process.argv[2]).session().wrap(connect())], times = [[], []];
for (const messages of JSON.parse(await new Response(process.stdin).text())) for (const at of [0, 1, 1, 0]) {
  const started = performance.now();
  await clients[at].chat.completions.create({ model: "m", messages });
  times[at].push((performance.now() - started) / 1000);
}
console.log(JSON.stringify(times));
"""
CLOSING = """
import sys, time, keelmark
for _ in range(2):
    s = keelmark.Recorder(sys.argv[1]).session()
    s.record_tool(abs)(1)
    started = time.perf_counter()
    s.close()
    print(time.perf_counter() - started)
"""
SERVER = """
from support.model_server import ModelServer
server = ModelServer()
print(server.url, flush=True)
server.serve_forever()
"""


def run(bench):
    tool_calls(bench)
    with subprocess.Popen([sys.executable, "-c", SERVER], cwd=PROJECT / "tests", stdout=subprocess.PIPE) as server:
        try:
            url = server.stdout.readline().decode().strip()
            model_calls(bench, url)
            chat_on_disk(bench, url)
        finally:
            server.kill()
    long_chats(bench)
    short_sessions(bench)
    closing(bench)


def tool_calls(bench):
    def per_call(name, calls):
        folder = bench.folder / "calls"
        try:
            if name == "node":
                return float(run_node(NODE_TOOL_CALLS, folder, calls)[0])
            python = sys.executable if name == "keelmark" else PEERS / "python"
            return float(command(python, "-c", TOOL_CALLS.format(setup=RECORDERS[name]), folder, calls).output)
        finally:
            shutil.rmtree(folder)

    for calls, rounds in (20_000, 7), (500_000, 1):
        contenders = (partial(per_call, name, calls) for name in [*RECORDERS, "node"])
        mine, aileron, node = interleaved(rounds, *contenders, patience=12)
        work = f"Tool call with a 2 kB result, {2 * calls:,} records"
        bench.compare(work, mine, "aileron, content on", aileron, target=2)
        bench.measure(f"{work}, in Node", node, limit=0.001)


def prose(rng, size=1000):
    return " ".join(rng.randbytes(3).hex() for _ in range(size // 7))


def conversation(rng, turns):
    """The messages of each request. The server echoes, so a reply is as long as its question."""
    messages = []
    for _ in range(turns):
        messages.append({"role": "user", "content": prose(rng)})
        yield list(messages)
        messages.append({"role": "assistant", "content": f"echo {messages[-1]['content']}"})


def model_calls(bench, url):
    """The server answers at once, so this is the largest share that recording can take."""
    from anthropic import Anthropic
    from openai import OpenAI

    def chat(client, messages):
        client.chat.completions.create(model="m", messages=messages)

    def stream(client, messages):
        list(client.messages.create(model="m", max_tokens=9, messages=messages, stream=True))

    rng = random.Random(1)
    single = [messages for _ in range(300) for messages in conversation(rng, 1)]
    for work, connect, call, requests in [
        ("one message", OpenAI, chat, single),
        ("a chat of 100 turns", OpenAI, chat, list(conversation(rng, 100))),
        ("streamed", Anthropic, stream, single[:100]),
    ]:
        with Recorder("models").session() as s:
            bare, recorded = (connect(api_key="none", base_url=url) for _ in range(2))
            clients, times = (bare, s.wrap(recorded)), ([], [])
            for number, messages in enumerate(requests):
                for at in (0, 1) if number % 2 else (1, 0):
                    times[at].append(timed(call, clients[at], messages))
        added_share(bench, work, *times)
    printed, _ = run_node(NODE_MODEL_CALLS, url, bench.folder / "models", given=json.dumps(single))
    added_share(bench, "one message, in Node", *json.loads(printed))


def added_share(bench, work, bare, recorded):
    added, whole = statistics.median(mine - other for other, mine in zip(bare, recorded)), statistics.median(bare)
    bench.measure(f"Added to a loopback model call of {whole * 1000:.1f} ms, {work}", 100 * added / whole, unit="%")


def chat_on_disk(bench, url):
    from openai import OpenAI

    with Recorder("chat").session() as s:
        client = s.wrap(OpenAI(api_key="none", base_url=url))
        for messages in conversation(random.Random(2), 200):
            reply = client.chat.completions.create(model="m", messages=messages).choices[0].message
        size = disk_bytes("chat")  # Closing compresses it.
    text = sum(len(message["content"]) for message in messages) + len(reply.content)
    bench.compare("Disk for a 200-turn chat, uncompressed", size, "its distinct text", text, unit="B", target=1 / 3)


def long_chats(bench):
    """Each request is the whole history, so the bytes sent grow with the square of the turns."""
    times = {}
    for turns in (200, 2000):
        rng, recorder, history = random.Random(3), Recorder(f"chat{turns}"), b""
        with recorder.session(id="chat") as s:
            for _ in range(turns):
                history += json.dumps({"role": "user", "content": prose(rng)}).encode()
                exchange = ModelExchange(s, b'{"model":"m","messages":[%b]}' % history, {})
                reply = json.dumps({"role": "assistant", "content": prose(rng)}).encode()
                exchange.chunks.append(b'{"choices":[{"message":%b}]}' % reply)
                exchange.finish()
                history += b",%b," % reply
        command(KEELMARK, "sync", "--store", recorder.store)
        for verb in ("verify", "show", "request"):
            argv = KEELMARK, verb, "chat", "--store", recorder.store
            (times[verb, turns],) = interleaved(3, lambda argv=argv: command(*argv).seconds)
    for verb in ("verify", "show", "request"):
        bench.compare(f"`{verb}` on a 2,000-turn chat", times[verb, 2000], "200 turns", times[verb, 200], target=0.1)


def short_sessions(bench, count=1000):
    recorder, started = Recorder("short"), time.perf_counter()
    for number in range(count):
        with recorder.session() as s:
            s.record_tool(abs)(number)
    assert recorder.flush() and len(Store("short").sessions()) == count
    bench.measure(f"A session of one call, synced and signed, among {count:,}", (time.perf_counter() - started) / count)


def closing(bench):
    """A process's first close also imports what signing needs."""
    runs = [map(float, command(sys.executable, "-c", CLOSING, "closing").output.split()) for _ in range(5)]
    first, second = map(statistics.median, zip(*runs))
    bench.measure("Close a process's first session, synced and signed", first)
    bench.measure("Close its next one", second)
