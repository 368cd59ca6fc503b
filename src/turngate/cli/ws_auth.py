"""`--ws-auth` and its flags, named as in Codex."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from turngate.cli.process import UsageError

if TYPE_CHECKING:
    from turngate.services import Services
    from turngate.transports.tokens import Auth, SignedTokens

_MODES: dict[str, list[tuple[str, type, str, str]]] = {
    "capability-token": [
        ("--ws-token-file", Path, "PATH", "the file that holds the token"),
        ("--ws-token-sha256", str, "HEX", "or the token's SHA-256 digest"),
    ],
    "signed-bearer-token": [
        ("--ws-shared-secret-file", Path, "PATH", "the file with the secret that signs the JWTs"),
        ("--ws-issuer", str, "ISSUER", "the issuer that a JWT must name"),
        ("--ws-audience", str, "AUDIENCE", "the audience that a JWT must name"),
        ("--ws-max-clock-skew-seconds", int, "SECONDS", "the slack on a JWT's times (30)"),
    ],
    "users": [],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("who may connect")
    group.add_argument("--ws-auth", choices=_MODES, help="ask clients for a bearer token")
    for flags in _MODES.values():
        for flag, kind, metavar, summary in flags:
            group.add_argument(flag, type=kind, metavar=metavar, help=summary)
    group.add_argument(
        "--ws-subject-is-user",
        action="store_true",
        help="take a JWT's `sub` as the name of a user",
    )
    group.add_argument(
        "--workspaces", type=Path, metavar="FOLDER", help="where each user gets their own folder"
    )


def check(arguments: argparse.Namespace) -> None:
    for mode, flags in _MODES.items():
        for flag, *_ in flags:
            is_for_nodes = arguments.ws_auth == "users" and flag == "--ws-shared-secret-file"
            is_given = vars(arguments)[flag[2:].replace("-", "_")] is not None
            if is_given and mode != arguments.ws_auth and not is_for_nodes:
                raise UsageError(f"{flag} needs --ws-auth {mode}")
    if arguments.ws_subject_is_user and arguments.ws_auth != "signed-bearer-token":
        raise UsageError("--ws-subject-is-user needs --ws-auth signed-bearer-token")
    has_users = arguments.ws_auth == "users" or arguments.ws_subject_is_user
    if has_users and not arguments.workspaces:
        raise UsageError("users need folders: add --workspaces FOLDER")
    if arguments.workspaces and not has_users:
        raise UsageError("--workspaces needs --ws-auth users, or --ws-subject-is-user")


def from_arguments(arguments: argparse.Namespace, services: "Services") -> "Auth | None":
    try:
        if arguments.workspaces:
            return _for_users(arguments, services)
        if arguments.ws_auth == "signed-bearer-token":
            return _signed(arguments)
        return _fixed(arguments) if arguments.ws_auth else None
    except ValueError as error:
        raise UsageError(f"--ws-auth {arguments.ws_auth}: {error}") from None


def _for_users(arguments: argparse.Namespace, services: "Services") -> "Auth":
    from turngate.users.tokens import IssuedTokens, SubjectTokens

    if arguments.ws_subject_is_user:
        return SubjectTokens(services.team, _signed(arguments))
    if arguments.ws_shared_secret_file:
        return IssuedTokens(services.team, _signed(arguments).key)
    if services.host.database:
        raise ValueError("nodes know each other by a secret: give all one --ws-shared-secret-file")
    return IssuedTokens(services.team, key=b"")


def _fixed(arguments: argparse.Namespace) -> "Auth":
    from turngate.transports.tokens import CapabilityToken

    if (arguments.ws_token_file is None) == (arguments.ws_token_sha256 is None):
        raise ValueError("give either --ws-token-file or --ws-token-sha256")
    if arguments.ws_token_file:
        return CapabilityToken.of(_read(arguments.ws_token_file))
    return CapabilityToken(arguments.ws_token_sha256)


def _signed(arguments: argparse.Namespace) -> "SignedTokens":
    from turngate.transports.tokens import CLOCK_SKEW_SECONDS, SignedTokens

    if arguments.ws_shared_secret_file is None:
        raise ValueError("give --ws-shared-secret-file")
    skew = arguments.ws_max_clock_skew_seconds
    return SignedTokens(
        _read(arguments.ws_shared_secret_file),
        issuer=arguments.ws_issuer,
        audience=arguments.ws_audience,
        clock_skew=CLOCK_SKEW_SECONDS if skew is None else skew,
    )


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as that") from None
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
