"""`turngate logout` forgets the stored key."""

import argparse
import os

from turngate.auth.credentials import Credentials
from turngate.config.home import Home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds nothing: the command has no arguments."""


async def run(arguments: argparse.Namespace) -> int:
    if await Credentials(Home(None, os.environ), os.environ).log_out():
        print("No login is stored now, but OPENAI_API_KEY is set and is used. Unset it to stop.")
    else:
        print("Logged out.")
    return 0
