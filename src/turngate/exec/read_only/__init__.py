"""What stays read-only in a writable folder, because programs outside the sandbox obey it."""
