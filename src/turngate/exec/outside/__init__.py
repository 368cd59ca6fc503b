"""Keeps what runs outside the sandbox from loading what a sandboxed command has written."""
