"""A command's limits: a `policy` becomes a `layout`, and `bubblewrap` turns that into mounts."""
