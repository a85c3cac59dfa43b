"""The coding agents that keelmark can hook, by the name of their source."""

from keelmark.capture.agents.agent import Agent
from keelmark.capture.agents.claude_code import ClaudeCodeAgent
from keelmark.capture.agents.codex import CodexAgent
from keelmark.capture.agents.cursor import CursorAgent
from keelmark.capture.agents.gemini import GeminiAgent
from keelmark.proof.errors import KeelmarkError

AGENTS: dict[str, Agent] = {
    agent.name: agent for agent in (ClaudeCodeAgent(), CodexAgent(), GeminiAgent(), CursorAgent())
}


def find_agents() -> list[Agent]:
    """Those whose folder exists, or whose program is on the PATH."""
    found = [agent for agent in AGENTS.values() if agent.is_installed()]
    if not found:
        raise KeelmarkError(f"no coding agent was found here; name one with --agent {'|'.join(AGENTS)}")
    return found
