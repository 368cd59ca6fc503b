"""What a server is doing and why. Looking never starts a part that was not in use."""
