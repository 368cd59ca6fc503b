"""What turns cost: a ledger of requests, estimates from prices, and amounts from a backend."""
