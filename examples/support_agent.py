"""A support agent that records itself into ./evidence.

    pip install . openai     (in a clone of keelmark)
    python support_agent.py

With OPENAI_API_KEY set it calls OpenAI. Without, a canned model answers and nothing leaves the machine.
"""

import json
import os

import httpx2
from openai import OpenAI

from keelmark import Recorder

MODEL = os.environ.get("OPENAI_MODEL", "gpt-6.1-terra")
SYSTEM_PROMPT = "You answer questions about orders. Look an order up before you answer."
PARAMETERS = {"type": "object", "properties": {"number": {"type": "string"}}, "required": ["number"]}
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": PARAMETERS}}]


def main():
    config = {"model": MODEL, "system_prompt": SYSTEM_PROMPT, "tools": TOOLS}
    with Recorder(store="./evidence").session("support run", config=config) as s:
        client = s.wrap(connect())

        @s.record_tool
        def find_order(number):
            return {"number": number, "status": "shipped", "carrier": "rail"}

        messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": "Where is order A-1042?"}]
        while True:
            reply = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS).choices[0].message
            if not reply.tool_calls:
                break
            messages.append(reply)
            for call in reply.tool_calls:
                result = find_order(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
        s.log("approval", by="ops", granted=True)
    print(reply.content)
    print(f"Now run: keelmark show {s.id} --store evidence")


def connect():
    if os.environ.get("OPENAI_API_KEY"):
        return OpenAI()
    return OpenAI(api_key="none", http_client=httpx2.Client(transport=httpx2.MockTransport(canned_model)))


def canned_model(request):
    call = {"id": "call_1", "type": "function", "function": {"name": "find_order", "arguments": '{"number":"A-1042"}'}}
    has_result = json.loads(request.content)["messages"][-1]["role"] == "tool"
    message = {"content": "Order A-1042 has shipped by rail."} if has_result else {"tool_calls": [call]}
    return httpx2.Response(200, json={"model": "canned", "choices": [{"message": {"role": "assistant", **message}}]})


if __name__ == "__main__":
    main()
