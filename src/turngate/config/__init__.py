"""Layered TOML configuration, and the home that holds it."""
