"""What a server is doing and why. It only looks: it makes no part that was not in use."""
