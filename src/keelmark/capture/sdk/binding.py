"""Ties a function or a generator to sessions, so that its calls are theirs wherever and whenever it runs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from keelmark.capture.sdk.context import entered, thread_origin

if TYPE_CHECKING:
    from keelmark.capture.sdk.session import Session


class Binding:
    """Enters its sessions for one step of some work. A block that the work opens is kept for its next step."""

    def __init__(self, sessions: tuple[Session, ...]) -> None:
        self._sessions = sessions

    def __enter__(self) -> None:
        self._tokens = entered.set(self._sessions), thread_origin.set(())

    def __exit__(self, *_: object) -> None:
        self._sessions = entered.get()
        with suppress(ValueError):  # A step that is abandoned ends in another context, which is not ours to change.
            for token in self._tokens:
                token.var.reset(token)


class BoundGenerator(Generator[Any, Any, Any]):
    def __init__(self, sessions: tuple[Session, ...], generator: Generator[Any, Any, Any]) -> None:
        self._binding, self._generator = Binding(sessions), generator

    def send(self, value: Any) -> Any:
        with self._binding:
            return self._generator.send(value)

    def throw(self, *error: Any) -> Any:
        with self._binding:
            return self._generator.throw(*error)


class BoundAsyncGenerator(AsyncGenerator[Any, Any]):
    def __init__(self, sessions: tuple[Session, ...], generator: AsyncGenerator[Any, Any]) -> None:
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


def run_in(sessions: tuple[Session, ...], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A `functools.partial` of this can be pickled, and so sent to another process."""
    with Binding(sessions):
        return function(*args, **kwargs)


def bind(sessions: tuple[Session, ...], work: Any) -> Any:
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


def bind_lazy(sessions: tuple[Session, ...], work: Any) -> Any:
    """For what does its work later, when it is iterated or awaited."""
    if isinstance(work, Generator):
        return BoundGenerator(sessions, work)
    if isinstance(work, AsyncGenerator):
        return BoundAsyncGenerator(sessions, work)
    return _await_in(sessions, work) if inspect.iscoroutine(work) else work


async def _await_in(sessions: tuple[Session, ...], coroutine: Coroutine[Any, Any, Any]) -> Any:
    with Binding(sessions):
        return await coroutine
