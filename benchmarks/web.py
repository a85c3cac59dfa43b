"""The replay UI in Chromium, beside wakeprint's.

Opening is timed inside the page, from the click on a session in the list to the frame that shows its events. Each round
has a new server, so nothing of the session has been read before.
"""

import json
import socket
import statistics
import subprocess
import time
from contextlib import contextmanager

from benchmarks.coding_session import CodingSession
from benchmarks.harness import KEELMARK, PEERS, command
from benchmarks.wakeprint_trace import steps_of, write_trace
from keelmark.index.evidence import StoredSession
from keelmark.store.store import Store
from support.browser import launch, served, watched_page
from support.cli import eventually

ROUNDS = 3

_UNTIL_DRAWN = """async ([click, selectors]) => {
  const frame = () => new Promise(requestAnimationFrame), times = [];
  const started = click ? performance.now() : 0;
  if (click) document.querySelector(click).click();
  for (const selector of selectors) {
    while (!document.querySelector(selector)) await new Promise((resolve) => setTimeout(resolve, 10));
    await frame();
    await new Promise((resolve) => setTimeout(resolve));
    times.push((performance.now() - started) / 1000);
  }
  return times;
}"""
_SCROLL = """async () => {
  const scroller = document.querySelector(".scroller"), frames = [];
  scroller.scrollTop = scroller.scrollHeight / 2;
  for (let last = await new Promise(requestAnimationFrame); frames.length < 600; ) {
    scroller.scrollTop += 60;
    const now = await new Promise(requestAnimationFrame);
    frames.push((now - last) / 1000);
    last = now;
  }
  return frames;
}"""


@contextmanager
def serving(*argv):
    with subprocess.Popen(list(map(str, argv)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            yield server
        finally:
            server.terminate()


@contextmanager
def our_page(browser, store):
    with served("--store", store.path) as url, watched_page(browser) as page:
        page.set_default_timeout(600_000)
        page.goto(url)
        page.wait_for_selector(".name")
        yield page


def open_ours(page):
    """Seconds to the first screen, to the verdict, and to the incidents."""
    return page.evaluate(_UNTIL_DRAWN, [".name", [".event", ".integrity .good", ".columns[data-analysed]"]])


def open_wakeprints(browser, root):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with serving(PEERS / "python", "-m", "wakeprint.server", "--root", root, "--port", port):
        eventually(answers)
        with watched_page(browser) as page:
            page.goto(f"http://127.0.0.1:{port}/")
            page.wait_for_selector(".sess")
            return page.evaluate(_UNTIL_DRAWN, [".sess", [".event"]])[0]


def measure_scrolling(bench, page, what):
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")

    def thread_time():
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "ThreadTime")

    before = thread_time()
    frames = page.evaluate(_SCROLL)
    bench.measure(
        f"{what}: 95th percentile frame, scrolling 3,600 px/s", statistics.quantiles(frames, n=20)[-1], limit=0.02
    )
    bench.measure(f"{what}: main-thread CPU for each frame", (thread_time() - before) / len(frames))
    devtools.send("HeapProfiler.collectGarbage")
    bench.measure(f"{what}: script heap after that", devtools.send("Runtime.getHeapUsage")["usedSize"], unit="B")
    bench.measure(f"{what}: nodes in the page", devtools.send("Memory.getDOMCounters")["nodes"], unit="nodes")


def coding_store(bench, events):
    store = Store(bench.folder / f"store-{events}")
    return store, CodingSession(bench.folder, events).play(events // 2).record_in(store)


def beside_wakeprint(bench, browser):
    store, session = coding_store(bench, 10_000)
    root = bench.folder / "wakeprint"
    write_trace(root, "coding", [step[1:] for step in steps_of(StoredSession(session).events())])
    rounds = []
    for _ in range(ROUNDS):
        with our_page(browser, store) as page:
            ours = open_ours(page)
        rounds.append([*ours, open_wakeprints(browser, root)])
    first, checked, analysed, theirs = map(statistics.median, zip(*rounds))
    bench.compare("Replay UI, 10,000 events: first screen", first, "wakeprint", theirs, target=5)
    bench.compare("Replay UI, 10,000 events: verdict", checked, "wakeprint", theirs)
    bench.compare("Replay UI, 10,000 events: incidents", analysed, "wakeprint", theirs)


def long_session(bench, browser):
    with our_page(browser, coding_store(bench, 100_000)[0]) as page:
        first, checked, analysed = open_ours(page)
        bench.measure("Replay UI, 100,000 events: first screen", first, limit=1)
        bench.measure("Replay UI, 100,000 events: verdict", checked)
        bench.measure("Replay UI, 100,000 events: incidents", analysed)
        measure_scrolling(bench, page, "Replay UI, 100,000 events")


def long_list(bench, browser):
    store, chats = Store(bench.folder / "store-many"), bench.folder / "chats.jsonl"
    rows = ({"id": f"chat-{n}", "messages": [{"role": "user", "content": f"Refund order {n}."}]} for n in range(10_000))
    chats.write_text("".join(json.dumps(row) + "\n" for row in rows))
    command(KEELMARK, "import", "chat", chats, "--store", store.path)
    started = time.perf_counter()
    with our_page(browser, store):
        bench.measure(
            "Replay UI, 10,000 sessions: start to first screen, with no index yet", time.perf_counter() - started
        )
    with our_page(browser, store) as page:
        page.reload(wait_until="commit")
        bench.measure(
            "Replay UI, 10,000 sessions: first screen", page.evaluate(_UNTIL_DRAWN, [None, [".name"]])[0], limit=1
        )
        measure_scrolling(bench, page, "Replay UI, 10,000 sessions")


def run(bench):
    with launch() as browser:
        beside_wakeprint(bench, browser)
        long_session(bench, browser)
        long_list(bench, browser)
