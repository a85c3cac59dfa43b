"""Readers of what can never grade above D1: SDK exchanges, MCP, OpenTelemetry and other recorders' files."""
