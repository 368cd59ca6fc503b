"""What git obeys, and how the repositories that a command makes are disarmed (`aftermath`)."""
