"""MCP servers. Only `sdk/` imports the `mcp` package, which is slow to load."""
