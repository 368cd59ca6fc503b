"""Hooks: the user's commands, run at set points of a turn once the user has trusted them."""
