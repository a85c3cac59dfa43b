"""Keeps what a reader of MCP traffic must remember: the open requests, and the tools that were listed."""

from __future__ import annotations

from collections.abc import Hashable
from hashlib import sha256
from json import dumps
from typing import Any

from keelmark.events.event import Json, object_field, objects_in, text_field


def _number(meta: Json, name: str) -> int:
    value = meta.get(name)
    return value if type(value) is int else 0


def _id_key(value: Any) -> Hashable:
    """1 and "1" are different ids, and true is not 1."""
    return value if type(value) in (int, float, str) else (repr(value),)


class McpRequest:
    """Over HTTP, `exchange` numbers the HTTP request, and `channel` the MCP session if there is one."""

    def __init__(self, meta: Json, message: Json, call_id: str) -> None:
        params = object_field(message, "params")
        self.sender = "server" if meta.get("from") == "server" else "client"
        self.channel, self.exchange = _number(meta, "channel"), _number(meta, "exchange")
        self.id = _id_key(message["id"])
        self.method = text_field(message, "method")
        self.task_id = text_field(params, "taskId")
        self.has_cursor = params.get("cursor") is not None
        self.call_id = call_id
        self.tool: str | None = None  # Set if it is a call.
        self.subject: Any = [params.get(name) for name in ("name", "uri", "arguments")]
        self.cancelled = False
        self.guessed = False  # What was taken for its answer may be another request's.
        self.failure: str | None = None  # What its task said on failing.
        self.asked: tuple[str, ...] = ()  # The questions of its task that were shown already.

    def retry_key(self, state: Any) -> Hashable:
        """A retry repeats the call, along with whatever state the server gave."""
        text = dumps([self.method, self.subject, state], sort_keys=True)
        return self.channel, sha256(text.encode()).digest()


class McpRequests:
    """The requests that await an answer, and the calls that go on over several exchanges."""

    def __init__(self) -> None:
        # By (sender, channel, id), then by exchange. Clients with no session all count their ids from 1.
        self._open: dict[Hashable, dict[int, list[McpRequest]]] = {}
        self._by_exchange: dict[int, list[McpRequest]] = {}
        self._retries: dict[Hashable, list[McpRequest]] = {}
        self._tasks: dict[Hashable, McpRequest] = {}
        self._displaced: list[McpRequest] = []  # By a later call whose task has the same id.

    def open(self, request: McpRequest) -> None:
        exchanges = self._open.setdefault((request.sender, request.channel, request.id), {})
        same = exchanges.setdefault(request.exchange, [])
        # A cancelled id is free again, though its late answer may still come.
        request.guessed = any(each.cancelled for each in same)
        same[:] = [*(each for each in same if not each.cancelled), request]
        if request.exchange and request.sender == "client":
            self._by_exchange.setdefault(request.exchange, []).append(request)

    def answer(self, meta: Json, rpc_id: Any) -> McpRequest | None:
        """Takes the request that a response answers. There is none for one that a resumed stream repeats."""
        asker = "client" if meta.get("from") == "server" else "server"
        anywhere = asker == "server" or bool(meta.get("channel") or meta.get("resumed"))
        request = self._find(asker, meta, rpc_id, anywhere)
        if request:
            self._remove(request)
        return request

    def cancel(self, meta: Json, rpc_id: Any) -> McpRequest | None:
        """The request stays open, since its answer may be on the way."""
        request = self._find("server" if meta.get("from") == "server" else "client", meta, rpc_id, True)
        if request is None or request.cancelled:
            return None
        request.cancelled = True
        return request

    def await_retry(self, call: McpRequest, state: Any) -> None:
        self._retries.setdefault(call.retry_key(state), []).append(call)

    def resume(self, request: McpRequest, params: Json) -> bool:
        """If the request retries a call with more input, it becomes that call."""
        if "requestState" not in params and "inputResponses" not in params:
            return False
        key = request.retry_key(params.get("requestState"))
        if key not in self._retries:
            return False
        call = self._retries[key].pop(0)
        request.call_id, request.guessed = call.call_id, request.guessed or call.guessed
        if not self._retries[key]:
            del self._retries[key]
        return True

    def await_task(self, call: McpRequest, task_id: str) -> None:
        if rival := self._tasks.get((call.channel, task_id)):
            call.guessed = rival.guessed = True
            self._displaced.append(rival)
        self._tasks[call.channel, task_id] = call

    def task(self, meta: Json, task_id: str) -> McpRequest | None:
        return self._tasks.get((_number(meta, "channel"), task_id))

    def take_task(self, meta: Json, task_id: str) -> McpRequest | None:
        return self._tasks.pop((_number(meta, "channel"), task_id), None)

    def take_exchange(self, meta: Json) -> list[McpRequest]:
        return self._take(list(self._by_exchange.get(_number(meta, "exchange"), [])))

    def take_channel(self, meta: Json) -> list[McpRequest]:
        channel = _number(meta, "channel")
        return self._take([request for request in self._all_open() if request.channel == channel])

    def take_all(self) -> list[McpRequest]:
        waiting = [*(call for calls in self._retries.values() for call in calls), *self._tasks.values()]
        waiting += self._displaced
        self._retries, self._tasks, self._displaced = {}, {}, []
        return self._take(self._all_open()) + [call for call in waiting if not call.cancelled]

    def _all_open(self) -> list[McpRequest]:
        return [request for exchanges in self._open.values() for same in exchanges.values() for request in same]

    def _find(self, sender: str, meta: Json, rpc_id: Any, anywhere: bool) -> McpRequest | None:
        exchanges = self._open.get((sender, _number(meta, "channel"), _id_key(rpc_id)), {})
        same = exchanges.get(_number(meta, "exchange"))
        if not same and anywhere:
            same = [request for each in exchanges.values() for request in each]
        if same and len(same) > 1:
            for request in same:
                request.guessed = True
        return same[0] if same else None

    def _take(self, requests: list[McpRequest]) -> list[McpRequest]:
        for request in requests:
            self._remove(request)
        return [request for request in requests if not request.cancelled]

    def _remove(self, request: McpRequest) -> None:
        key = request.sender, request.channel, request.id
        for table in (self._open.get(key, {}), self._by_exchange):
            if request in table.get(request.exchange, []):
                table[request.exchange].remove(request)
                if not table[request.exchange]:
                    del table[request.exchange]
        if not self._open.get(key):
            self._open.pop(key, None)


class McpTools:
    """The tools that a server has described so far, so that a change to one stands out."""

    def __init__(self) -> None:
        self._known: dict[str, Json] = {}  # The latest description of every tool, also of one since removed.
        self._offered: dict[Hashable, set[str]] = {}  # By channel: the names in its last whole listing.
        self._listing: dict[Hashable, set[str]] = {}  # By channel: the names in the pages so far.

    def see(self, result: Json, channel: Hashable, *, first_page: bool) -> Json:
        """What one page of `tools/list` adds: `tools` that are new or different, and `changes`. Empty if nothing."""
        if first_page:
            self._listing[channel] = set()
        listing, offered = self._listing.get(channel), self._offered.get(channel)
        tools: list[Json] = []
        changes: list[Json] = []
        for tool in objects_in(result.get("tools")):
            name = text_field(tool, "name")
            before, self._known[name] = self._known.get(name), tool
            if before != tool:
                tools.append(tool)
            if before not in (None, tool):
                changes.append({"tool": name, "change": "changed", "before": before})
            elif offered is not None and name not in offered:
                changes.append({"tool": name, "change": "added", "before": None})
            if listing is not None:
                listing.add(name)
        if listing is not None and not result.get("nextCursor"):
            for name in sorted((offered or set()) - listing):
                changes.append({"tool": name, "change": "removed", "before": self._known[name]})
            self._offered[channel] = self._listing.pop(channel)
        if changes:
            return {"changes": changes, "tools": tools}
        return {"tools": tools} if tools else {}
