"""One server for a team: who its users are, and what each may reach."""
