"""Processes, git and the sandbox. docs/sandbox.md gives the rules that these files keep.

Starting a command: `launcher` hands a `command` to the `guardian`, and gets a `process`.
Its limits: `sandbox` turns a policy into a `layout`, and `bubblewrap` that into mounts.
What is hidden: `hiding` decides, from `credentials`, `key_files`, `git_copies` and `own_work`.
What is read-only: `protected`, `own_code`, `named_code` and `shell_files`.
What a command leaves behind: `disarm`, `sweeps` and `disarm_later`.
What runs outside: `programs`, `detach` and `planted_git`.
A team's user: `enclosure`, `enclosure_mounts` and `enclosed_launcher`.
"""
