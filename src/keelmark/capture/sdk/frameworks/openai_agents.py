"""Records the OpenAI Agents SDK, through run hooks."""

from __future__ import annotations

from typing import Any

from agents import RunHooks

from keelmark.capture.sdk.context import Owner
from keelmark.capture.sdk.frameworks.observer import Observer
from keelmark.events.event import parsed_if_json

_FAILURE = "An error occurred while "  # The SDK catches a tool's exception, and hands hooks the text it made of it.


class ToolError(Exception):
    """Stands for an exception that the Agents SDK caught."""


class Hooks(RunHooks):  # type: ignore[misc]
    """A run passes the same `context` to the hooks at both ends of a call."""

    def __init__(self, owner: Owner) -> None:
        self._observer = Observer(owner, "openai-agents")

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        self._observer.record("agent.start", agent_type=agent.name)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        self._observer.record("agent.end", agent_type=agent.name, reason="exit")

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        self._observer.record("agent.end", agent_type=from_agent.name, reason="handoff", to=to_agent.name)

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: str | None, input_items: Any) -> None:
        with self._observer.guard("a model request"):
            request = {"model": _model_name(agent), "instructions": system_prompt}
            request |= {"tools": [_describe_tool(tool) for tool in agent.tools], "input": input_items}
            self._observer.model_asked(id(context), request)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        with self._observer.guard("a model's response"):
            usage = {name: getattr(response.usage, name) for name in ("input_tokens", "output_tokens", "total_tokens")}
            output = [item.model_dump(exclude_unset=True, warnings=False) for item in response.output]
            reply = {"id": response.response_id, "model": _model_name(agent), "output": output, "usage": usage}
            self._observer.model_replied(id(context), reply)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        with self._observer.guard("a tool call"):
            # A shell or computer tool has no context of its own. Its call and result are in the model's items.
            if call_id := getattr(context, "tool_call_id", None):
                self._observer.tool_started(id(context), tool.name, parsed_if_json(context.tool_arguments), call_id)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        if isinstance(result, str) and result.startswith(_FAILURE):
            self._observer.tool_raised(id(context), ToolError(result))
        else:
            self._observer.tool_returned(id(context), result)


def _model_name(agent: Any) -> Any:
    name = getattr(agent.model, "model", agent.model)
    return name if isinstance(name, str) else None


def _describe_tool(tool: Any) -> dict[str, Any]:
    """Field by field, since a hosted tool's settings can hold its credentials."""
    description, parameters = getattr(tool, "description", None), getattr(tool, "params_json_schema", None)
    return {"name": tool.name, "description": description, "parameters": parameters}
