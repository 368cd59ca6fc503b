"""Several nodes on one PostgreSQL store. Each serves any thread, by relaying to its owner."""
