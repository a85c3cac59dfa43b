"""How Gemini CLI's calls are compared: by content, since its hooks carry no ids."""

from __future__ import annotations

from keelmark.agents.rules import ANSWER, IN_FLIGHT, NO_DIFFERENCE, RETURN, ComparedCall, Explanation, Rules
from keelmark.events.event import HOOK, Json, Sighting

# What the client puts in a result that it shortened, or replaced, after the hook had seen it.
_GEMINI_SHORTENED = ("Output too large.", "[Truncated", "[Tool output truncated", "<tool_output_masked>")
_GEMINI_REPLACED = ("Binary content", "[SYSTEM: Binary content", "Tool result blocked: ", "Agent execution stopped by")
_GEMINI_SHORT_CHARS = 1000  # No shorter result is ever cut.


class GeminiRules(Rules):
    by_content = True
    explanations = (
        Explanation("call_not_hooked", IN_FLIGHT, unless="ran denied answer ended"),
        Explanation("call_not_hooked", "call_never_started", unless="ran denied"),
        Explanation("output_differs", NO_DIFFERENCE, unless="attempt"),  # The missing hook is listed instead.
        Explanation("output_differs", "result_not_comparable", when="replaced"),
        Explanation("output_differs", "result_not_comparable", when="shortened long"),
        Explanation("call_not_in_transcript", NO_DIFFERENCE, unless="attempt"),  # Its result is listed instead.
        Explanation("result_not_hooked", IN_FLIGHT, unless="ran answer ended"),
        Explanation("result_not_hooked", "result_has_no_hook", unless="ran"),
    )

    def normalise(self, call: ComparedCall, sighting: Sighting, raw: Json) -> None:
        super().normalise(call, sighting, raw)
        output = sighting.data.get("output", "")
        if not isinstance(output, str):
            call.add("replaced")
        elif sighting.view == HOOK:
            call.note(long=len(output) > _GEMINI_SHORT_CHARS)
        else:
            call.note(replaced=output.startswith(_GEMINI_REPLACED))
            call.note(shortened=any(marker in output for marker in _GEMINI_SHORTENED))

    def input_form(self, call: Json) -> object:
        return ""  # Matching has compared the inputs.

    def output_form(self, result: Json) -> object:
        """What another hook added to a result is left out."""
        text = result["output"] if isinstance(result["output"], str) else ""
        return f"{result['error']} {text.partition('<hook_context>')[0].rstrip()}"

    def judge(self, call: ComparedCall) -> dict[str, object]:
        return {"output_differs": call.differs(RETURN, ANSWER), "rewritten": call.keys[0] != call.keys[1]}
