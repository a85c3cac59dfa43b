"""The MCP proxies, and the installer that puts them into clients' configuration."""

DEFAULT_PORT = 9910
