"""Records LangChain and LangGraph, through a callback handler."""

from __future__ import annotations

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage, convert_to_openai_messages
from langchain_core.tools import ToolException

from keelmark.capture.sdk.context import Owner
from keelmark.capture.sdk.frameworks.observer import Observer

# The rest of `invocation_params` is up to each provider's package, and can hold headers.
_SETTINGS = ("temperature", "top_p", "max_tokens", "stop", "tool_choice", "response_format", "tools")


class Callbacks(BaseCallbackHandler):  # type: ignore[misc]
    run_inline = True  # Or an async run would call these in other threads, outside its session and out of order.

    def __init__(self, owner: Owner) -> None:
        self._observer = Observer(owner, "langchain")

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        with self._observer.guard("a model request"):
            self._observer.model_asked(run_id, {**_settings(details), "messages": _as_chat(messages[0])})

    def on_llm_start(self, serialized: Any, prompts: list[str], *, run_id: UUID, **details: Any) -> None:
        with self._observer.guard("a model request"):
            self._observer.model_asked(run_id, {**_settings(details), "prompt": prompts[0]})

    def on_llm_end(self, response: Any, *, run_id: UUID, **details: Any) -> None:
        with self._observer.guard("a model's response"):
            self._observer.model_replied(run_id, _reply(response))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, response: Any = None, **details: Any) -> None:
        with self._observer.guard("a model's response"):
            self._observer.model_stopped(run_id, error, response and _reply(response))

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **details: Any) -> None:
        with self._observer.guard("a tool call"):
            arguments = input_str if details.get("inputs") is None else details["inputs"]
            self._observer.tool_started(run_id, serialized["name"], arguments, details.get("tool_call_id"))

    def on_tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        if not isinstance(output, ToolMessage):
            self._observer.tool_returned(run_id, output)
        elif output.status == "error":
            self._observer.tool_raised(run_id, ToolException(output.content))
        else:
            self._observer.tool_returned(run_id, output.content)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._observer.tool_raised(run_id, error)

    def on_retriever_start(self, serialized: Any, query: str, *, run_id: UUID, **details: Any) -> None:
        """What a retriever finds reaches the model just as a tool's result does."""
        self._observer.tool_started(run_id, details.get("name") or "retriever", {"query": query}, None)

    on_retriever_end, on_retriever_error = on_tool_end, on_tool_error


def _settings(details: dict[str, Any]) -> dict[str, Any]:
    given = details.get("invocation_params") or {}
    model = given.get("model") or given.get("model_name") or (details.get("metadata") or {}).get("ls_model_name")
    return {"model": model} | {name: given[name] for name in _SETTINGS if given.get(name) is not None}


def _as_chat(messages: list[Any]) -> Any:
    return convert_to_openai_messages(messages, pass_through_unknown_blocks=True)


def _reply(result: Any) -> dict[str, Any]:
    reply: dict[str, Any] = {"choices": []}
    for generation in result.generations[0] if result.generations else []:
        message = getattr(generation, "message", None)
        about = {**(generation.generation_info or {}), **getattr(message, "response_metadata", {})}
        said = _as_chat([message])[0] if message else {"content": generation.text}
        reply["choices"].append(
            {"message": said, "finish_reason": about.get("finish_reason", about.get("stop_reason"))}
        )
        reply |= {"id": about.get("id"), "model": about.get("model_name")}
        reply["usage"] = getattr(message, "usage_metadata", None)
    return reply
