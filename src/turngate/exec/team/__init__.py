"""A team's user's `enclosure`, and the launcher that starts their processes in it."""
