"""The ways to have code recorded. Each imports what it needs, so a program pays only for those it uses."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, overload

if TYPE_CHECKING:
    from keelmark.capture.sdk.context import Owner
    from keelmark.capture.sdk.session import Session

Client = TypeVar("Client")
Tool = TypeVar("Tool", bound=Callable[..., Any])


class Wrapping:
    """What a recorder and a session have in common. A recorder's wrappers record only inside a `with` block."""

    store: str

    def _session(self) -> Session | None:
        return None

    def _owner(self) -> Owner:
        from keelmark.capture.sdk.context import Owner
        from keelmark.capture.sdk.handovers import follow_handovers

        follow_handovers()
        return Owner(self.store, self._session())

    def wrap(self, client: Client) -> Client:
        """Record the calls of an OpenAI or Anthropic client, sync or async. Returns a client of the same type."""
        from keelmark.capture.sdk.clients import wrap_client

        return wrap_client(client, self._owner())

    @overload
    def record_tool(self, function: Tool, /, *, name: str | None = None) -> Tool: ...
    @overload
    def record_tool(self, /, *, name: str | None = None) -> Callable[[Tool], Tool]: ...
    def record_tool(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Decorate a function, coroutine or generator, to record its arguments and its result or exception."""
        from keelmark.capture.sdk.tools import wrap_tool

        if function is None:
            return lambda function: wrap_tool(function, name, self._owner())
        if not callable(function) and not isinstance(function, classmethod):
            raise TypeError("record_tool takes a function; to name the tool, write record_tool(name=...)")
        return wrap_tool(function, name, self._owner())

    def langchain(self) -> Any:
        """A handler for LangChain or LangGraph: `graph.invoke(state, {"callbacks": [s.langchain()]})`."""
        from keelmark.capture.sdk.frameworks.langchain import Callbacks

        return Callbacks(self._owner())

    def openai_agents(self) -> Any:
        """Hooks for the OpenAI Agents SDK: `Runner.run(agent, prompt, hooks=s.openai_agents())`."""
        from keelmark.capture.sdk.frameworks.openai_agents import Hooks

        return Hooks(self._owner())

    def pydantic_ai(self) -> Any:
        """A capability for Pydantic AI: `agent.run(prompt, capabilities=[s.pydantic_ai()])`."""
        from keelmark.capture.sdk.frameworks.pydantic_ai import Capability

        return Capability(self._owner())
