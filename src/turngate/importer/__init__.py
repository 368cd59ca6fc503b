"""Brings the set-up and the chats of Claude Code and Cursor over."""
