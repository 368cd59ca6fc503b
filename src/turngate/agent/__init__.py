"""The default backend: a coding agent on any provider."""
