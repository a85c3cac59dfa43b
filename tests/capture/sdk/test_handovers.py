"""Calls that run in another thread or process, or after their block, are recorded there or else owned up to."""

import asyncio
import gc
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import zip_longest
from multiprocessing.pool import ThreadPool

import httpx2
import openai
import pytest
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import StreamingResponse
from starlette.routing import Route

from keelmark.capture.sdk.context import strays
from keelmark.store.log import StoreLog
from support.cli import eventually, keelmark
from support.node import run_node
from support.sdk import fields, intact, run_python, stored

GAP = ["unattributed_call"]


@pytest.fixture
def echo(recorder):
    gc.collect()  # Of sessions that other tests left open.
    strays.reset()
    yield recorder.record_tool(lambda value: value, name="echo")
    strays.reset()


def outcome(session):
    return sorted(fields(session, "tool.result", "output")), [gap.kind for gap in intact(session).gaps]


def in_thread(function, *args):
    thread = threading.Thread(target=function, args=args)
    thread.start()
    thread.join()


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ThreadPool])
def test_a_shared_pool_files_each_job_under_the_session_that_gave_it(recorder, echo, kind, caplog):
    with recorder.session() as first, kind(2) as pool:
        list(pool.map(echo, "ab"))
        with recorder.session() as second:
            list(pool.map(echo, "cd"))
            with second.child("helper") as child:
                list(pool.map(echo, "e"))
        list(pool.map(echo, "f"))
    assert [outcome(each) for each in (first, second, child)] == [(list("abf"), []), (list("cd"), []), (["e"], [])]
    assert caplog.messages == []


def test_a_job_from_outside_does_not_fall_to_the_session_that_started_the_worker(recorder, echo):
    with ThreadPoolExecutor(1) as pool:
        with recorder.session() as s:
            pool.submit(echo, "inside").result()
        pool.submit(echo, "outside").result()
    assert outcome(s) == (["inside"], [])


def test_concurrent_requests_keep_their_executors_tasks_and_callbacks(recorder, echo, store):
    async def serve(name):
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        async def later():
            await ended.wait()
            await loop.run_in_executor(None, echo, f"{name} task")

        async with recorder.session(id=name):
            await loop.run_in_executor(None, echo, f"{name} executor")
            task = asyncio.create_task(later())
            task.add_done_callback(lambda _: echo(f"{name} callback"))
        ended.set()
        await task

    async def main():
        await asyncio.gather(*map(serve, "ab"))

    asyncio.run(main())
    assert recorder.flush()
    for name in "ab":
        assert outcome(name) == ([f"{name} {how}" for how in ("callback", "executor", "task")], [])
        eventually(lambda name=name: StoreLog(store).last_head(stored(name).hash).head.size == stored(name).size())


def test_a_thread_records_into_the_only_session(recorder, echo):
    with recorder.session() as s:
        in_thread(in_thread, echo, "nested")
    assert outcome(s) == (["nested"], [])


def test_a_worker_that_serves_several_sessions_gives_gaps_and_no_wrong_record(recorder, echo, caplog):
    jobs = queue.Queue()

    def work():
        while job := jobs.get():
            job[0](job[1])
            jobs.task_done()

    def ask(*job):
        jobs.put(job)
        jobs.join()

    with recorder.session() as first:
        threading.Thread(target=work, daemon=True).start()
        ask(echo, "first's")
        with recorder.session() as second:
            ask(echo, "second's")
            ask(echo, "second's too")
        with recorder.session() as third:
            ask(third.bind(echo), "third's")
    jobs.put(None)
    assert [outcome(each) for each in (first, second, third)] == [(["first's"], GAP), ([], GAP), (["third's"], [])]
    assert len(caplog.messages) == 1 and "the tool echo ran outside every session" in caplog.text


def test_a_generator_that_outlives_its_block_is_a_gap_unless_it_is_bound(recorder, echo, caplog):
    def lines():
        yield echo("line")

    with recorder.session() as bound:
        body = bound.bind(lines())
    assert list(body) == ["line"] and not caplog.messages
    with recorder.session() as loose:
        body = lines()
    assert list(body) == ["line"] and caplog.messages
    assert [outcome(bound), outcome(loose)] == [(["line"], []), ([], GAP)]


def test_generators_that_take_turns_keep_their_own_sessions(recorder, echo):
    @contextmanager
    def session(name):
        with recorder.session(id=name):
            yield

    def agent(name):
        with recorder.session(id=name):
            yield echo(f"{name}1")
            with session(f"inside-{name}"):
                echo("inside")
            yield echo(f"{name}2")

    async def async_agent(name):
        async with recorder.session(id=name):
            yield echo(f"{name}1")
            yield echo(f"{name}2")

    async def take_turns(*agents):
        for each in agents * 3:
            await anext(each, None)

    list(zip_longest(agent("a"), agent("b")))
    asyncio.run(take_turns(async_agent("c"), async_agent("d")))
    assert [outcome(name) for name in "abcd"] == [([f"{name}1", f"{name}2"], []) for name in "abcd"]
    assert outcome("inside-a") == outcome("inside-b") == (["inside"], [])


def test_bind_keeps_the_kind_of_what_it_is_given(recorder, echo):
    async def ask(value):
        return echo(value)

    def lines():
        try:
            yield echo((yield))
        finally:
            echo("closed")

    with recorder.session() as s:
        function, coroutine, generator = s.bind(ask), s.bind(ask("coroutine")), s.bind(lines)()
        with pytest.raises(TypeError, match="takes a function, a coroutine or a generator, not list"):
            s.bind([])
    asyncio.run(function("function")), asyncio.run(coroutine)
    assert (next(generator), generator.send("sent"), generator.close()) == (None, "sent", None)
    assert outcome(s) == (["closed", "coroutine", "function", "sent"], [])


def test_status_tells_of_calls_that_belonged_to_no_session(model):
    script = """
import keelmark, openai
recorder = keelmark.Recorder()
client = recorder.wrap(openai.OpenAI())
with recorder.session(id="before"):
    pass
for _ in range(4):
    client.responses.create(model="m", input="Hello")
"""
    assert run_python(script).stderr.count("a model call ran outside every session") == 1
    assert "3 more calls, such as a model call, ran outside" in " ".join(keelmark("status", status=None).stdout.split())
    assert outcome("before") == ([], [])


def test_starlettes_streams_and_background_tasks_stay_in_their_requests_session(recorder, echo, model, caplog):
    client, plain_client = recorder.wrap(openai.AsyncOpenAI()), recorder.wrap(openai.OpenAI())

    async def answer(name):
        async for chunk in await client.responses.create(model="m", input=name, stream=True):
            yield getattr(chunk, "delta", "")

    def plain_answer(name):
        yield ""
        yield plain_client.responses.create(model="m", input=name).output_text

    def answer_in_own_block(name):
        with recorder.session(id=name):
            yield from plain_answer(name)
            echo(name)

    async def streamed(request):
        async with recorder.session(id=(name := request.url.path[1:])):
            kind = EventSourceResponse if name == "events" else StreamingResponse
            return kind(answer(name), background=BackgroundTask(echo, name))

    def plain(request):
        with recorder.session(id="plain"):
            return StreamingResponse(content=plain_answer("plain"), background=BackgroundTask(echo, "plain"))

    routes = {"one": streamed, "two": streamed, "events": streamed, "plain": plain}
    routes["own"] = lambda request: StreamingResponse(answer_in_own_block("own"))
    app = Starlette(routes=[Route(f"/{name}", endpoint) for name, endpoint in routes.items()])

    async def main():
        async with client, httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://app") as browser:
            return await asyncio.gather(*[browser.get(f"/{name}") for name in routes])

    for name, response in zip(routes, asyncio.run(main())):
        assert name == "events" or response.text == f"echo {name}"
        assert fields(name, "llm.response", "text") == [f"echo {name}"] and outcome(name) == ([name], [])
    assert caplog.messages == []


def test_a_frameworks_calls_follow_a_pool_too(recorder, echo, caplog):
    from langchain_core.tools import tool

    shout, settings = tool("shout", description="Louder.")(lambda text: text), {"callbacks": [recorder.langchain()]}
    with ThreadPoolExecutor() as pool, recorder.session() as s:
        pool.submit(shout.invoke, "pooled", settings).result()
    shout.invoke("outside", settings)
    assert outcome(s) == (["pooled"], []) and "the tool shout ran outside every session" in caplog.text


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pools_of_processes_serve_one_session_after_another(tmp_path, method):
    (tmp_path / "agent.py").write_text(f"""
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from keelmark import Recorder
recorder = Recorder()
@recorder.record_tool
def echo(value):
    return value
if __name__ == "__main__":
    context = multiprocessing.get_context("{method}")
    with context.Pool(1) as early, ProcessPoolExecutor(1, context) as lazy:
        for name in "ab":
            with recorder.session(id=name):
                assert early.map(echo, [name + "1"]) + list(lazy.map(echo, [name + "2"])) == [name + "1", name + "2"]
""")
    run_python(
        "import subprocess, sys; subprocess.run([sys.executable, sys.argv[1]], check=True)", tmp_path / "agent.py"
    )
    assert [outcome(name) for name in "ab"] == [(["a1", "a2"], []), (["b1", "b2"], [])]


def test_node_follows_what_outlives_a_callback_or_owns_up(store):
    warnings = run_node("""
import { EventEmitter } from "node:events";
import { Recorder } from "keelmark";
const recorder = new Recorder(), bus = new EventEmitter();
const session = (id, work) => recorder.session(id, { id }, work);
const echo = recorder.recordTool("echo", (value) => value);
async function* lines(value) { yield echo(value); }

const returned = await session("returned", () => lines("returned"));
await session("reader", () => returned.next());
let timer;
await session("timer", () => void (timer = new Promise((done) => setTimeout(() => done(echo("timer")), 50))));
await timer;
await session("bound", (s) => void bus.once("job", s.bind(() => echo("bound"))));
bus.emit("job");
await (await session("static", () => new Response("text"))).text();
await new Promise(setImmediate);

const pull = (stream) => (stream.enqueue(Buffer.from(echo("pulled"))), stream.close());
const response = await session("pulled", () => new Response(new ReadableStream({ pull }, { highWaterMark: 0 })));
await response.text();
const waiting = session("listener", () => new Promise((done) => bus.once("job", () => done(echo("listener")))));
bus.emit("job");
await waiting;
await recorder.flush();
""")[1]
    expected = {name: ([name], []) for name in ("returned", "timer", "bound")}
    expected |= {"reader": ([], []), "static": ([], []), "pulled": ([], GAP), "listener": ([], GAP)}
    assert {name: outcome(name) for name in expected} == expected
    assert warnings.count("the tool echo ran outside every session") == 1
    assert (store.path / "errors.log").read_text().count("the tool echo ran outside") == 2
    assert all(StoreLog(store).last_head(stored(name).hash).head.size == stored(name).size() for name in expected)
