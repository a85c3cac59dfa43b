"""The frames that the MCP proxies relay."""
