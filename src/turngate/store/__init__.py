"""The only truth about threads: one database, SQLite or PostgreSQL, that servers can share."""
