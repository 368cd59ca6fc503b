"""Child processes, their terminals and their sandbox."""
