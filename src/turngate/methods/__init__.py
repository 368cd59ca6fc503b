"""Thin handlers, one module a family. A family is imported when a client first calls into it."""

FAMILIES = {
    f"{__name__}.{module}": prefixes
    for module, prefixes in {
        "account": ("account/",),
        "approvals": ("turngate/approval/",),
        "audit": ("turngate/audit/",),
        "config": (
            "config/read",
            "config/value/",
            "config/batch",
            "configRequirements/",
            "experimentalFeature/",
            "permissionProfile/",
        ),
        "costs": ("turngate/cost/",),
        "diagnostics": ("server/",),
        "environment": ("environment/",),
        "file_search": ("fuzzyFileSearch",),
        "fs": ("fs/",),
        "goals": ("thread/goal/",),
        "hooks": ("hooks/",),
        "imports": ("externalAgentConfig/",),
        "mcp": ("mcpServer", "config/mcpServer/"),
        "models": ("model/", "modelProvider/"),
        "plugins": ("plugin/", "marketplace/"),
        "ports": ("turngate/port/",),
        "processes": ("command/", "process/"),
        "queue": ("thread/queue/",),
        "runs": ("turngate/run/",),
        "skills": ("skills/",),
        "status": ("turngate/status",),
        "threads": ("thread/",),
        "thread_history": ("thread/",),
        "thread_edits": ("thread/", "collaborationMode/"),
        "turns": ("turn/", "review/", "thread/compact/", "thread/shellCommand", "thread/approve"),
        "terminals": ("thread/backgroundTerminals/",),
    }.items()
}
