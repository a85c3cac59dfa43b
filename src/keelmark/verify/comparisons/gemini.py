"""Compares Gemini CLI's calls by content, since its hooks carry no ids. Calls with the same input are counted."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from keelmark.events.event import HOOK, Sighting
from keelmark.events.fingerprint import fingerprint
from keelmark.verify.comparisons.comparison import EXPLAINED, GAP, PENDING, Comparison, Difference

# What the client puts in a result that it shortened, or replaced, after the hook had seen it.
_GEMINI_SHORTENED = ("Output too large.", "[Truncated", "[Tool output truncated", "<tool_output_masked>")
_GEMINI_REPLACED = ("Binary content", "[SYSTEM: Binary content", "Tool result blocked: ", "Agent execution stopped by")
_GEMINI_SHORT_CHARS = 1000  # No shorter result is ever cut.


class _GeminiRow:
    """A call in the session record."""

    def __init__(self, sighting: Sighting) -> None:
        self.seq, self.id, self.tool = sighting.seq, sighting.data["call_id"], sighting.data["tool"]
        self.asked = self.ran_with = sighting.detail["content"]
        self.outputs: set[bytes] = set()
        self.ran = self.denied = self.shortened = self.replaced = False


class _GeminiHook:
    def __init__(self, sighting: Sighting) -> None:
        self.seq, self.id, self.tool = sighting.seq, sighting.data["call_id"], sighting.data["tool"]
        output = sighting.data.get("output", "")
        self.output, self.is_long = _gemini_output(sighting, output), len(output) > _GEMINI_SHORT_CHARS


class GeminiCalls(Comparison):
    def __init__(self) -> None:
        super().__init__()
        self._rows: dict[str, _GeminiRow] = {}
        self._attempts: dict[bytes, list[_GeminiHook]] = defaultdict(list)
        self._results: dict[bytes, list[_GeminiHook]] = defaultdict(list)

    def see(self, sighting: Sighting) -> None:
        if not sighting.kind.startswith("tool."):
            return
        if sighting.view == HOOK:
            hooks = self._attempts if sighting.kind == "tool.call" else self._results
            hooks[sighting.detail["content"]].append(_GeminiHook(sighting))
        elif sighting.kind == "tool.call":
            self._rows[sighting.data["call_id"]] = _GeminiRow(sighting)
        elif row := self._rows.get(sighting.data["call_id"]):
            output = sighting.data["output"]
            text = output if isinstance(output, str) else ""
            row.ran_with = sighting.detail["content"]
            row.ran |= sighting.detail["ran"]
            row.denied |= sighting.detail["denied"]
            row.shortened |= any(marker in text for marker in _GEMINI_SHORTENED)
            row.replaced |= text.startswith(_GEMINI_REPLACED) or not isinstance(output, str)
            row.outputs.add(_gemini_output(sighting, text))

    def count(self) -> int:
        asked = Counter(row.asked for row in self._rows.values())
        return len(self._rows) + sum(max(0, len(hooks) - asked[content]) for content, hooks in self._attempts.items())

    def differences(self, *, ended: bool, settled: int) -> Iterator[Difference]:
        attempts = {content: hooks[::-1] for content, hooks in self._attempts.items()}
        results, spare = self._pair_results()
        # Those that surely fired a hook come first, so that one which may not have cannot take theirs.
        for row in sorted(self._rows.values(), key=lambda row: (row.id not in results, not (row.ran or row.denied))):
            hooks = attempts.get(row.asked) or attempts.get(row.ran_with)
            attempted = bool(hooks and hooks.pop())
            result = results.get(row.id)
            if result is None and (row.ran or attempted) and row.outputs and spare.get(row.ran_with):
                result = spare[row.ran_with].pop()
            if found := _gemini_difference(row, attempted, result, ended):
                yield Difference(*found, row.tool, row.id, row.seq)
        named = set()
        for left, kind in ((attempts, "call_not_in_transcript"), (spare, "result_not_in_transcript")):
            for content, hooks in left.items():
                for hook in hooks if content not in named else []:
                    found = (PENDING, "in_flight") if hook.seq > settled else (GAP, kind)
                    yield Difference(*found, hook.tool, hook.id, hook.seq)
            named = {content for content, hooks in left.items() if hooks}

    def _pair_results(self) -> tuple[dict[str, _GeminiHook], dict[bytes, list[_GeminiHook]]]:
        """By call id, the hook that saw the same result; and by input, the hooks that are left."""
        unpaired: dict[tuple[bytes, bytes], list[_GeminiHook]] = defaultdict(list)
        for content, hooks in self._results.items():
            for hook in reversed(hooks):
                unpaired[content, hook.output].append(hook)
        paired = {}
        for row in self._rows.values():
            if same := next(filter(None, (unpaired.get((row.ran_with, each)) for each in sorted(row.outputs))), None):
                paired[row.id] = same.pop()
        spare: dict[bytes, list[_GeminiHook]] = defaultdict(list)
        for (content, _), hooks in unpaired.items():
            spare[content] += hooks
        return paired, spare


def _gemini_difference(
    row: _GeminiRow, attempted: bool, result: _GeminiHook | None, ended: bool
) -> tuple[str, str] | None:
    if result:
        if not attempted:
            return GAP, "attempt_not_hooked"
        if row.outputs == {result.output}:
            return (EXPLAINED, "input_rewritten") if row.asked != row.ran_with else None
        altered = row.replaced or (row.shortened and result.is_long)
        return (EXPLAINED, "result_not_comparable") if altered else (GAP, "output_differs")
    if not attempted and (row.ran or row.denied):
        return GAP, "call_not_hooked"
    if row.ran:
        return GAP, "result_not_hooked"
    if not row.outputs and not ended:
        return PENDING, "in_flight"
    return EXPLAINED, "result_has_no_hook" if attempted else "call_never_started"


def _gemini_output(sighting: Sighting, text: str) -> bytes:
    """Without what another hook added to it."""
    return fingerprint(f"{sighting.data.get('error')} {text.partition('<hook_context>')[0].rstrip()}")
