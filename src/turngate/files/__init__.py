"""Files on the server's machine: reading and changing them, watching them, finding them by name."""
