"""The subcommands of `keelmark mcp` whose libraries a wrapped server should not wait for."""
