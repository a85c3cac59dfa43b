"""Carries a session along to wherever its work runs: bound functions, threads, pools and web responses."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any

from keelmark.capture.sdk.context import SessionState, entered, sessions_around, thread_origin


class Binding:
    """Enters its sessions for one step of some work. A block that the work opens is kept for its next step."""

    def __init__(self, sessions: tuple[SessionState, ...]) -> None:
        self._sessions = sessions

    def __enter__(self) -> None:
        self._tokens = entered.set(self._sessions), thread_origin.set(())

    def __exit__(self, *_: object) -> None:
        self._sessions = entered.get()
        with suppress(ValueError):  # A step that is abandoned ends in another context, which is not ours to change.
            for token in self._tokens:
                token.var.reset(token)


class BoundGenerator(Generator[Any, Any, Any]):
    def __init__(self, sessions: tuple[SessionState, ...], generator: Generator[Any, Any, Any]) -> None:
        self._binding, self._generator = Binding(sessions), generator

    def send(self, value: Any) -> Any:
        with self._binding:
            return self._generator.send(value)

    def throw(self, *error: Any) -> Any:
        with self._binding:
            return self._generator.throw(*error)


class BoundAsyncGenerator(AsyncGenerator[Any, Any]):
    def __init__(self, sessions: tuple[SessionState, ...], generator: AsyncGenerator[Any, Any]) -> None:
        self._binding, self._generator = Binding(sessions), generator

    async def asend(self, value: Any) -> Any:
        with self._binding:
            return await self._generator.asend(value)

    async def athrow(self, *error: Any) -> Any:
        with self._binding:
            return await self._generator.athrow(*error)

    async def aclose(self) -> None:
        with self._binding:
            await self._generator.aclose()


def run_in(sessions: tuple[SessionState, ...], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A `functools.partial` of this can be pickled, and so sent to another process."""
    with Binding(sessions):
        return function(*args, **kwargs)


def bind(sessions: tuple[SessionState, ...], work: Any) -> Any:
    """Anything but a function, a coroutine or a generator is returned as it is."""
    if inspect.iscoroutinefunction(work):

        @functools.wraps(work)
        async def call_coroutine(*args: Any, **kwargs: Any) -> Any:
            return await _await_in(sessions, work(*args, **kwargs))

        return call_coroutine
    if callable(work):

        @functools.wraps(work)
        def call_plain(*args: Any, **kwargs: Any) -> Any:
            return bind_lazy(sessions, run_in(sessions, work, *args, **kwargs))

        return call_plain
    return bind_lazy(sessions, work)


def bind_lazy(sessions: tuple[SessionState, ...], work: Any) -> Any:
    """For what does its work later, when it is iterated or awaited."""
    if isinstance(work, Generator):
        return BoundGenerator(sessions, work)
    if isinstance(work, AsyncGenerator):
        return BoundAsyncGenerator(sessions, work)
    return _await_in(sessions, work) if inspect.iscoroutine(work) else work


async def _await_in(sessions: tuple[SessionState, ...], coroutine: Coroutine[Any, Any, Any]) -> Any:
    with Binding(sessions):
        return await coroutine


Method = Callable[..., Any]


def _starting_thread(start: Method) -> Method:
    def replacement(thread: Any) -> Any:
        follow_handovers()  # A pool's module may have been imported inside the block.
        origin, original = entered.get() or thread_origin.get(), thread.run
        if origin and thread.ident is None:

            def run() -> None:
                vars(thread).pop("run", None)  # Or the thread would refer to itself.
                entered.set(())  # Some builds of Python hand a thread its starter's context.
                thread_origin.set(origin)
                original()

            thread.run = run
        return start(thread)

    return replacement


def _with_first_argument(name: str, change: Callable[[Any, Any], Any]) -> Callable[[Method], Method]:
    def replace(method: Method) -> Method:
        def replacement(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if args:
                args = change(self, args[0]), *args[1:]
            elif name in kwargs:
                kwargs[name] = change(self, kwargs[name])
            return method(self, *args, **kwargs)

        return replacement

    return replace


def _job(pool: Any, function: Any) -> Any:
    """Also outside a session, or the job would fall to the one in which its worker was started."""
    if any(kind.__name__ == "InterpreterPoolExecutor" for kind in type(pool).__mro__):
        return function  # keelmark's libraries do not load in a further interpreter.
    return functools.partial(run_in, sessions_around(), function)


def _body(_: Any, content: Any) -> Any:
    """Each step of a plain generator runs in a fresh context, which would lose even a block that it opens itself."""
    around = sessions_around()
    return bind_lazy(around, content) if around or inspect.isgenerator(content) else content


def _background(_: Any, function: Any) -> Any:
    """Starlette has rules of its own for whether any other callable is to be awaited."""
    around = sessions_around()
    is_function = inspect.isroutine(function.func if isinstance(function, functools.partial) else function)
    return bind(around, function) if around and is_function else function


_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")

# By module, class and methods. Each is replaced by one that binds the work and then calls the original. No other
# context is carried. The names are text because a module is never imported for this.
_waiting = {
    ("threading", "Thread", ("start",)): _starting_thread,
    ("concurrent.futures", "ThreadPoolExecutor", ("submit",)): _with_first_argument("", _job),
    ("concurrent.futures.process", "ProcessPoolExecutor", ("submit",)): _with_first_argument("", _job),
    ("multiprocessing.pool", "Pool", _POOL_METHODS): _with_first_argument("func", _job),
    ("starlette.responses", "StreamingResponse", ("__init__",)): _with_first_argument("content", _body),
    ("sse_starlette.sse", "EventSourceResponse", ("__init__",)): _with_first_argument("content", _body),
    ("starlette.background", "BackgroundTask", ("__init__",)): _with_first_argument("func", _background),
}


def follow_handovers() -> None:
    """Call it again whenever more modules may have been imported."""
    for place in list(_waiting):
        module, name, methods = place
        if module in sys.modules:
            with suppress(Exception):  # It is half imported, or another thread was first.
                kind = getattr(sys.modules[module], name)
                replace = _waiting.pop(place)
                for method in methods:
                    original = getattr(kind, method)
                    setattr(kind, method, functools.wraps(original)(replace(original)))
