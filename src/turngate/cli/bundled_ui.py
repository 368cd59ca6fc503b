"""Finds the terminal UI that `turngate[ui]` installs, which is on no `PATH`."""


def bundled_ui() -> str | None:
    """The path of that `codex`, or None without the extra."""
    try:
        from codex_cli_bin import bundled_codex_path  # type: ignore[import-untyped]
    except ImportError:
        return None
    return str(bundled_codex_path())
