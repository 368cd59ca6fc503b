"""Threads that Codex itself made in the same home. Their files are only ever read."""
