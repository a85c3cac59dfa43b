"""Records Pydantic AI, through a capability."""

from __future__ import annotations

from typing import Any

from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from keelmark.capture.sdk.context import Owner
from keelmark.capture.sdk.frameworks.observer import Observer

_ROLES = {"system-prompt": "system", "user-prompt": "user", "text": "assistant"}


class Capability(AbstractCapability):  # type: ignore[misc]
    def __init__(self, owner: Owner) -> None:
        super().__init__()
        self._observer = Observer(owner, "pydantic-ai")

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent spec cannot name a session."""

    def get_ordering(self) -> Any:
        """Nearest to the model and the tools, to see what other capabilities made of a call."""
        return CapabilityOrdering(position="innermost")

    async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
        """The hooks below see each attempt. Only this one sees a call that is cancelled."""
        try:
            return await handler(request_context)
        finally:
            self._observer.model_stopped(ctx.run_id)

    async def prepare_model_request(self, ctx: Any, request_context: Any) -> Any:
        with self._observer.guard("a model request"):
            self._observer.model_asked(ctx.run_id, _request(request_context))
        return request_context

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        with self._observer.guard("a model's response"):
            partial = getattr(response, "state", "complete") in ("incomplete", "interrupted")
            self._observer.model_replied(ctx.run_id, _reply(response), partial=partial)
        return response

    async def on_model_request_error(self, ctx: Any, *, request_context: Any, error: Exception) -> Any:
        self._observer.model_stopped(ctx.run_id, error)
        raise error

    async def wrap_tool_execute(self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any) -> Any:
        key = object()
        self._observer.tool_started(key, call.tool_name, args, call.tool_call_id)
        try:
            result = await handler(args)
        except BaseException as error:
            self._observer.tool_raised(key, error)
            raise
        self._observer.tool_returned(key, result)
        return result


def _request(context: Any) -> dict[str, Any]:
    offered = context.model_request_parameters
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters_json_schema}
        for tool in (*offered.function_tools, *offered.output_tools)
    ]
    instructions = "\n\n".join(part.content for part in offered.instruction_parts or [])
    items = [_item(part) for message in context.messages for part in message.parts]
    return {"model": context.model.model_name, "instructions": instructions, "tools": tools, "input": items}


def _reply(response: Any) -> dict[str, Any]:
    return {
        "id": response.provider_response_id,
        "model": response.model_name,
        "output": [_item(part) for part in response.parts],
        "usage": {"input_tokens": response.usage.input_tokens, "output_tokens": response.usage.output_tokens},
        "stop_reason": response.finish_reason,
    }


def _item(part: Any) -> dict[str, Any]:
    """A part of a message, as an item of the Responses API."""
    kind = part.part_kind
    if kind in _ROLES:
        content = part.content if isinstance(part.content, str) else [_block(each) for each in part.content]
        return {"role": _ROLES[kind], "content": content}
    if kind == "thinking":
        return {"type": "reasoning", "content": part.content}
    if kind.endswith("tool-call"):
        return {"type": "function_call", "call_id": part.tool_call_id, "name": part.tool_name, "arguments": part.args}
    if kind.endswith("tool-return"):
        return {"type": "function_call_output", "call_id": part.tool_call_id, "output": part.model_response_str()}
    if kind == "retry-prompt" and part.tool_name:
        return {"type": "function_call_output", "call_id": part.tool_call_id, "output": part.model_response()}
    if kind == "retry-prompt":
        return {"role": "user", "content": part.model_response()}
    return {"type": kind, "part": part}


def _block(content: Any) -> dict[str, Any]:
    text = content if isinstance(content, str) else getattr(content, "content", None)
    return {"type": "text", "text": text} if isinstance(text, str) else {"type": "file", "file": content}
