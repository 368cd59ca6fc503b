"""Sub-agents: threads that another thread's model, or a host's tool, starts and waits for."""
