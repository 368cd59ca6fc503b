"""Thin handlers, one module a family. A family is imported when a client first calls into it."""

FAMILIES = {
    f"{__name__}.{module}": prefixes
    for module, prefixes in {
        "account": ("account/",),
        "config": ("config/", "configRequirements/"),
        "diagnostics": ("server/",),
        "file_search": ("fuzzyFileSearch",),
        "fs": ("fs/",),
        "models": ("model/",),
        "processes": ("command/", "process/"),
        "skills": ("skills/",),
    }.items()
}
