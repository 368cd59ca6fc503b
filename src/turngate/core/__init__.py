"""Opens threads and runs their turns, for a client or anyone else. It knows no request."""
