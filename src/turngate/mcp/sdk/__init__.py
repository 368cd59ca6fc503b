"""All that touches the `mcp` package. Import it off the loop, through `McpPool.connector`."""
