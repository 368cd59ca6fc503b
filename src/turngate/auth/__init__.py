"""Credentials, and which provider each belongs to."""
