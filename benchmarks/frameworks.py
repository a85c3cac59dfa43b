"""The framework adapters: one run of an agent, with and without recording. The model answers at once, on loopback."""

import asyncio
import os

from benchmarks.harness import interleaved, timed
from keelmark import Recorder
from support.model_server import KEY, ModelServer

PROMPT = "Check each of my orders."


def find_order(number: int) -> str:
    """Look an order up."""
    return f"Order {number} has left the depot and is on its way by rail.\n" * 35


def openai_agents():
    from agents import Agent, RunConfig, Runner, function_tool

    agent = Agent("support", model="scripted", tools=[function_tool(find_order)])
    config = RunConfig(tracing_disabled=True)
    return lambda s: Runner.run(agent, PROMPT, max_turns=99, run_config=config, hooks=s and s.openai_agents())


def langgraph():
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    chat, graph = ChatOpenAI(model="scripted").bind_tools([find_order]), StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": chat.invoke(state["messages"])})
    graph.add_node("tools", ToolNode([find_order]))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    agent = graph.compile().with_config(recursion_limit=99)
    return lambda s: agent.ainvoke({"messages": [PROMPT]}, {"callbacks": s and [s.langchain()]})


def pydantic_ai():
    from pydantic_ai import Agent

    agent = Agent("openai-chat:scripted", tools=[find_order])
    return lambda s: agent.run(PROMPT, capabilities=s and [s.pydantic_ai()])


def run(bench):
    with ModelServer() as server, asyncio.Runner() as loop:
        os.environ.update(OPENAI_BASE_URL=server.url, OPENAI_API_KEY=KEY)

        def play(start, calls, session):
            server.play(*[{"calls": {"find_order": {"number": number}}} for number in range(calls)], {"text": "Done."})
            return timed(loop.run, start(session))

        for name, build in (
            ("OpenAI Agents SDK", openai_agents),
            ("LangGraph", langgraph),
            ("Pydantic AI", pydantic_ai),
        ):
            with Recorder().session() as s:
                play(start := build(), 1, s)  # Imports and connections.
                for calls, rounds in (3, 9), (30, 3):
                    contenders = (lambda each=each, given=(start, calls): play(*given, each) for each in (s, None))
                    recorded, bare = interleaved(rounds, *contenders, patience=1.5)
                    bench.compare(
                        f"{name}: a run of {calls} tool calls with 2 kB results", recorded, "unrecorded", bare
                    )
