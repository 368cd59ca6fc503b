"""Plugins: bundles of skills, MCP servers and hooks, and the marketplaces that offer them."""
