"""`turngate login` stores an OpenAI API key in the home."""

import argparse
import getpass
import os
import sys

from turngate.auth import policy
from turngate.auth.account import MAX_SECRET_CHARS, NoCredentialError
from turngate.auth.files import login_path
from turngate.cli import settings
from turngate.cli.process import UsageError
from turngate.cli.text import explicit
from turngate.server.app import AppServer, services_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--with-api-key", action="store_true", help="read the key from stdin, or ask for it"
    )
    # Taken only to be refused, since argparse would repeat a key in its own error.
    parser.add_argument("misplaced", nargs="*", help=argparse.SUPPRESS)


async def run(arguments: argparse.Namespace) -> int:
    if arguments.misplaced or not arguments.with_api_key:
        raise UsageError(
            "run `turngate login --with-api-key`, and type the key or pipe it in;"
            " there is no browser sign-in"
        )
    async with AppServer(config=settings.overrides(arguments.config)) as app:
        config = await services_of(app).config.load()
        policy.check_method(config, "api")
        if not policy.may_store_key(config):
            raise UsageError('cli_auth_credentials_store is "ephemeral"; set OPENAI_API_KEY')
        try:
            await services_of(app).credentials.store_key(_read_key())
        except NoCredentialError as error:
            raise UsageError(str(error)) from None
    print(f"Logged in. The key is in {explicit(str(login_path(services_of(app).home)))}.")
    if os.environ.get("OPENAI_API_KEY", "").strip():
        print("It is used instead of OPENAI_API_KEY until you run `turngate logout`.")
    return 0


def _read_key() -> str:
    if not os.isatty(0):
        return sys.stdin.buffer.read(2 * MAX_SECRET_CHARS).decode("utf-8-sig", "replace")
    try:
        return getpass.getpass("OpenAI API key: ")
    except EOFError:
        return ""
