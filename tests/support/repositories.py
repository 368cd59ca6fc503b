"""Real git repositories, made with none of the machine's git settings."""

import os
import subprocess

from tests.support.programs import require


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    argv = [require("git"), *identity, *map(str, arguments)]
    done = subprocess.run(argv, cwd=folder, env=env, check=True, capture_output=True, text=True)
    return done.stdout


def make_repository(folder):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--template=", "--initial-branch=main")
    return folder
