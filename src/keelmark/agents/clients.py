"""The coding agents that keelmark can hook, by the name of their source."""

from keelmark.agents.claude_code.client import ClaudeCodeAgent
from keelmark.agents.client import Agent
from keelmark.agents.codex.client import CodexAgent
from keelmark.agents.cursor.client import CursorAgent
from keelmark.agents.gemini.client import GeminiAgent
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
