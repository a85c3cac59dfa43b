"""The coding agents that keelmark can hook, by the name of their source."""

from keelmark.capture.agents.agent import Agent
from keelmark.capture.agents.claude_code import ClaudeCodeAgent

AGENTS: dict[str, Agent] = {agent.name: agent for agent in (ClaudeCodeAgent(),)}
