"""The only truth about threads: one SQLite database that any number of servers can share."""
