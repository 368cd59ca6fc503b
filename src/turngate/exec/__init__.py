"""Processes, git and the sandbox. docs/sandbox.md gives the rules that these files keep.

Start with `launcher`: it hands a `command` to the guardian, and gets a `process`.

guardian/      The small program that starts every process, and ends it with the server.
sandbox/       Turns a policy into a layout of the disk, and that into mounts.
hidden/        Finds the credentials, and decides what a sandbox hides or scrubs.
read_only/     Finds what programs outside the sandbox obey, which no command may write.
repositories/  Reads what git obeys, and disarms the repositories that commands make.
outside/       Keeps what runs outside the sandbox from loading what a command wrote.
team/          Confines a team's user to their part of the machine.

All of them look at the disk through `disk` and `tree_index`, and `looks` keeps the results.
"""
