"""Loaded threads, their subscribers and their turns."""
