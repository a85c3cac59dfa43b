"""The real frameworks. Each is imported inside its tests, so that only the worker which runs them pays for it."""

import asyncio

import pytest

from support.model_server import KEY
from support.sdk import events, fields, intact, ledger_bytes

PROMPT, SYSTEM = "Where is order 7?", "You help with orders."


def find_order(number: int) -> str:
    """Look an order up."""
    if number < 0:
        raise LookupError("no such order")
    return f"order {number} is in Oslo"


async def run_agents(session, *, stream=False, wrap=lambda client: client):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
    from openai import AsyncOpenAI

    model = OpenAIResponsesModel("scripted", wrap(AsyncOpenAI()))
    agent = Agent("support", instructions=SYSTEM, model=model, tools=[function_tool(find_order)])
    options = {"hooks": session.openai_agents(), "run_config": RunConfig(tracing_disabled=True)}
    if not stream:
        return (await Runner.run(agent, PROMPT, **options)).final_output
    result = Runner.run_streamed(agent, PROMPT, **options)
    async for _ in result.stream_events():
        pass
    return result.final_output


def build_graph(wrap=lambda client: client):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    chat = ChatOpenAI(model="scripted", stream_usage=True)
    wrap(chat.root_client)
    chat = chat.bind_tools([find_order])
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": chat.invoke([("system", SYSTEM), *state["messages"]])})
    graph.add_node("tools", ToolNode([find_order], handle_tool_errors=True))
    return graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")


async def run_langgraph(session, *, stream=False, wrap=lambda client: client):
    graph, given = build_graph(wrap).compile(), ({"messages": [PROMPT]}, {"callbacks": [session.langchain()]})
    if not stream:
        return (await graph.ainvoke(*given))["messages"][-1].content
    return "".join(each.content for each, _ in graph.stream(*given, stream_mode="messages") if each.type != "tool")


async def run_pydantic(session, *, stream=False, wrap=lambda client: client):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=wrap(AsyncOpenAI())))
    agent = Agent(model, instructions=SYSTEM, tools=[find_order], capabilities=[session.pydantic_ai()])
    if not stream:
        return (await agent.run(PROMPT)).output
    async with agent.run_stream(PROMPT) as result:
        return await result.get_output()


each_framework = pytest.mark.parametrize("run", [run_agents, run_langgraph, run_pydantic])


@each_framework
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_run_is_recorded_once_even_if_its_client_is_wrapped_too(recorder, model, run, stream, wrapped):
    model.play({"calls": {"find_order": {"number": 7}}}, {"text": "It is in Oslo."})
    with recorder.session() as s:
        options = {"wrap": s.wrap} if wrapped else {}
        assert asyncio.run(run(s, stream=stream, **options)) == "It is in Oslo."
    config = events(s, "config")[0]
    assert (config["model"], config["system_prompt"]) == ("scripted", SYSTEM) and "find_order" in str(config["tools"])
    assert fields(s, "message", "role", "text") == [("user", PROMPT)]
    assert fields(s, "tool.call", "call_id", "input") == [("call_1_find_order", {"number": 7})]
    assert fields(s, "tool.result", "output", "seen_by") == [("order 7 is in Oslo", ["code", "model"])]
    assert fields(s, "llm.request", "seen_by") == [["code", "model"] if wrapped else ["code"]] * 2
    assert fields(s, "llm.response", "text", "partial") == [("", None), ("It is in Oslo.", None)]
    assert all(7 in usage.values() for usage in fields(s, "llm.response", "usage"))
    assert not intact(s).gaps and KEY.encode() not in ledger_bytes(s)


@each_framework
def test_a_tool_that_fails_is_recorded_as_failed(recorder, model, run):
    model.play({"calls": {"find_order": {"number": -1}}}, {"text": "Sorry."})
    with recorder.session() as s:
        if run is run_pydantic:
            with pytest.raises(LookupError, match="no such order"):
                asyncio.run(run(s))
        else:
            assert asyncio.run(run(s)) == "Sorry."
    assert fields(s, "tool.result", "error") == [True]


@each_framework
def test_a_model_call_that_fails_has_one_response_and_no_key(recorder, model, run):
    model.play({"status": 401})
    with pytest.raises(Exception, match="401"), recorder.session() as s:
        asyncio.run(run(s))
    assert fields(s, "llm.response", "partial") == [True]
    assert "401" in events(s, "session.end")[0]["error"]["message"]
    assert KEY.encode() not in ledger_bytes(s)


def test_a_handoff_names_both_agents(recorder, model):
    from agents import Agent, RunConfig, Runner

    model.play({"calls": {"transfer_to_billing": {}}}, {"text": "Refunded."})
    triage = Agent("triage", model="scripted", handoffs=[Agent("billing", model="scripted", instructions="Refund.")])
    with recorder.session() as s:
        asyncio.run(Runner.run(triage, PROMPT, hooks=s.openai_agents(), run_config=RunConfig(tracing_disabled=True)))
    assert fields(s, "agent.start", "agent_type") == ["triage", "billing"]
    assert fields(s, "agent.end", "agent_type", "to") == [("triage", "billing"), ("billing", None)]
    assert events(s, "config")[-1]["system_prompt"] == "Refund."


def test_one_handler_serves_concurrent_sessions(recorder, model):
    graph = build_graph().compile().with_config(callbacks=[recorder.langchain()])

    async def serve(number):
        async with recorder.session() as s:
            await graph.ainvoke({"messages": [f"user {number}"]})
        return s

    async def main():
        return await asyncio.gather(*map(serve, range(4)))

    for number, s in enumerate(asyncio.run(main())):
        assert fields(s, "llm.response", "text") == [f"echo user {number}"]


def test_langchain_streams_left_early_retrievers_and_other_providers(recorder):
    from langchain_core.documents import Document
    from langchain_core.language_models import FakeListChatModel, FakeListLLM
    from langchain_core.retrievers import BaseRetriever

    class Notes(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document(f"about {query}")]

    with recorder.session() as s:
        config = {"callbacks": [s.langchain()]}
        stream = FakeListChatModel(responses=["abcdef"]).stream("hello", config)
        assert [next(stream).content, next(stream).content] == ["a", "b"]
        stream.close()
        FakeListLLM(responses=["plain"]).invoke("complete this", config)
        Notes().invoke("tides", config)
    assert fields(s, "llm.response", "text", "partial") == [("ab", True), ("plain", None)]
    assert fields(s, "tool.call", "tool", "input") == [("Notes", {"query": "tides"})]
    assert fields(s, "tool.result", "output")[0][0]["page_content"] == "about tides"


def test_an_object_that_the_module_cannot_read_becomes_a_gap(recorder):
    with recorder.session() as s:
        asyncio.run(s.openai_agents().on_llm_start(object(), object(), None, []))
    assert [gap.kind for gap in intact(s).gaps] == ["recorder_error"]
