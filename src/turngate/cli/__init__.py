"""The `turngate` command: arguments, signals and exit codes. One module a subcommand."""
