"""The command line of `turngate exec`, which is that of `codex exec`, and what it asks for."""

import argparse
import os
import select
import stat
from pathlib import Path
from typing import Any, get_args

from turngate.cli import process, settings
from turngate.cli.process import UsageError
from turngate.cli.text import STDERR, write_all
from turngate.config.json_file import parse_json
from turngate.limits import Limits
from turngate.protocol.policy import SandboxMode
from turngate.protocol.wire import Json
from turngate.version import RELEASE

_USAGE = """%(prog)s [OPTIONS] [PROMPT]
       %(prog)s [OPTIONS] {resume,fork} {THREAD | --last} [PROMPT]
       %(prog)s [OPTIONS] review {--uncommitted | --base BRANCH | --commit SHA | PROMPT}"""
_SWITCHES = {
    "--ephemeral": "do not store the thread",
    "--last": "resume or fork this folder's latest thread",
    "--all": "with --last or a thread's name, look in every folder",
    "--uncommitted": "review the changes that are not committed",
    "--trust": "first do as `turngate trust` does, unless the project is marked untrusted",
    "--strict-config": "fail if the configuration gives a warning",
    "--ignore-user-config": "load neither config.toml nor turngate.toml",
    "--ignore-rules": "load no rules for commands but the administrator's",
    "--dangerously-bypass-hook-trust": "run hooks that nobody has trusted",
    "--skip-git-repo-check": "has no effect: any folder will do",
}
_UNSUPPORTED = {
    "--worktree": "make one with `git worktree add`, and name it with -C",
    "--remote": "this command is its own server; `codex exec --remote URL` reaches a running one",
    "--remote-auth-token-env": "it belongs to --remote",
    "--cloud": "it needs Codex Cloud",
    "--env": "it needs Codex Cloud",
    "--cyber-access-program": "it needs Codex's own engine",
}
_PROMPT_BYTES = Limits().message_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = _USAGE
    add = parser.add_argument
    process.add_folder_flag(parser)
    add("-V", "--version", action="version", version=f"turngate {RELEASE}")
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--add-dir", **many, type=process.folder, metavar="DIR", help="one more folder to work in")
    add("-i", "--image", **many, nargs="+", metavar="FILE", help="images for the prompt")
    add("--enable", **many, metavar="FEATURE", help="as -c features.FEATURE=true")
    add("--disable", **many, metavar="FEATURE", help="as -c features.FEATURE=false")
    add("--output-schema", metavar="FILE", help="a JSON Schema for the answer")
    add("-o", "--output-last-message", type=Path, metavar="FILE", help="write the answer here too")
    add("--base", metavar="BRANCH", help="review the changes since this branch")
    add("--commit", metavar="SHA", help="review this commit")
    add("--title", help="that commit's title")
    add("--thread-source", default="exec", metavar="LABEL", help="a label for a new thread")
    add("--color", choices=["always", "never", "auto"], help="has no effect: there is no colour")
    for flag, meaning in _SWITCHES.items():
        add(flag, action="store_true", help=meaning)

    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", "--experimental-json", action="store_true", help="print Codex's JSONL events")
    add("--protocol-json", action="store_true", help="print the protocol's events, one a line")
    add = parser.add_argument
    add("-s", "--sandbox", choices=get_args(SandboxMode), help="what may change")
    add("--approve-for-me", action="store_true", help="workspace-write, and a model approves")
    add(
        "--dangerously-bypass-approvals-and-sandbox",
        "--yolo",
        dest="yolo",
        action="store_true",
        help="no sandbox, and no questions",
    )
    settings.add_arguments(parser)


def take_words(
    parser: argparse.ArgumentParser,
    arguments: argparse.Namespace,
    words: list[str],
    literal: list[str],
) -> None:
    """Set `action`, `thread`, `prompt` and `images` from the words between the flags."""
    for word in words:
        flag = word.partition("=")[0]
        if flag in _UNSUPPORTED:
            parser.error(f"{flag} is not supported: {_UNSUPPORTED[flag]}")
        if word.startswith("-") and word != "-" and " " not in word:
            parser.error(f"unrecognized argument: {word}")
    arguments.images = []
    for first, *more in arguments.image:
        arguments.images += [*first.split(","), *filter(os.path.isfile, more)]
        words += [word for word in more if not os.path.isfile(word)]
    arguments.action = words.pop(0) if words and words[0] in ("resume", "fork", "review") else None
    words += literal
    reopens = arguments.action in ("resume", "fork")
    if reopens and not (words or arguments.last):
        parser.error(f"{arguments.action} needs a thread's id or name, or --last")
    arguments.thread = words.pop(0) if reopens and not arguments.last else None
    if len(words) > 1:
        parser.error(f"put the prompt in quotes: there is more after {words[0]!r}")
    arguments.prompt = words[0] if words else None

    targets = [arguments.uncommitted, arguments.base, arguments.commit]
    if (arguments.last and not reopens) or (any(targets) and arguments.action != "review"):
        parser.error("--last goes with resume or fork, and what to review with review")
    if arguments.action == "review" and sum(map(bool, [*targets, arguments.prompt])) != 1:
        parser.error("review takes one of --uncommitted, --base, --commit and a prompt")
    if arguments.action == "review" and (arguments.output_schema or arguments.images):
        parser.error("review takes no --output-schema and no --image")
    if arguments.approve_for_me and (arguments.yolo or arguments.sandbox):
        parser.error("--approve-for-me chooses the sandbox itself")


def overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings that the flags stand for, above those of `-c`."""
    flags: dict[str, Any] = {f"features.{name}": True for name in arguments.enable}
    flags |= {f"features.{name}": False for name in arguments.disable}
    return settings.overrides(arguments.config, flags | settings.from_flags(arguments))


def thread_params(arguments: argparse.Namespace, named_profile: str | None) -> Json:
    """What the flags ask of a thread, new or not. Unlike a setting, none gives way in silence."""
    params = {
        "cwd": arguments.cd,
        "runtimeWorkspaceRoots": [arguments.cd, *arguments.add_dir],
        "sandbox": arguments.sandbox,
        "approvalsReviewer": "user",
        "threadSource": arguments.thread_source,
        "ephemeral": arguments.ephemeral,
    }
    if arguments.approve_for_me:
        params |= {"approvalPolicy": "on-request", "approvalsReviewer": "auto_review"}
        params["sandbox"] = None if named_profile else "workspace-write"
    if arguments.yolo:
        params |= {"sandbox": "danger-full-access", "approvalPolicy": "never"}
    return params


def turn_request(arguments: argparse.Namespace) -> tuple[str, Json]:
    """The method that starts the turn, and its params but for the thread. It blocks."""
    if arguments.action == "review":
        return "review/start", {"target": _review_target(arguments)}
    for image in arguments.images:
        if not os.path.isfile(image):
            raise UsageError(f"--image: {image} is not a file")
    said = [{"type": "localImage", "path": os.path.abspath(each)} for each in arguments.images]
    said.append({"type": "text", "text": _read_prompt(arguments)})
    return "turn/start", {"input": said, "outputSchema": _read_schema(arguments.output_schema)}


def _review_target(arguments: argparse.Namespace) -> Json:
    if arguments.uncommitted:
        return {"type": "uncommittedChanges"}
    if arguments.base:
        return {"type": "baseBranch", "branch": arguments.base}
    if arguments.commit:
        return {"type": "commit", "sha": arguments.commit, "title": arguments.title}
    return {"type": "custom", "instructions": _read_prompt(arguments)}


def _read_schema(path: str | None) -> Json | None:
    if path is None:
        return None
    try:
        with open(path, "rb") as file:
            return parse_json(file.read(_PROMPT_BYTES))
    except (OSError, ValueError) as error:
        raise UsageError(f"--output-schema: {path}: {error}") from None


def _read_prompt(arguments: argparse.Namespace) -> str:
    """The prompt, from its argument or from stdin. A new thread's takes a pipe's text as well."""
    typed = "" if arguments.prompt in (None, "-") else _text(os.fsencode(arguments.prompt))
    mode = os.fstat(0).st_mode
    adds_input = not arguments.action and (stat.S_ISFIFO(mode) or stat.S_ISREG(mode))
    piped = ""
    if adds_input or arguments.prompt == "-" or not (typed or os.isatty(0)):
        if not select.select([0], [], [], 1)[0]:
            write_all(STDERR, "waiting for the end of standard input (< /dev/null skips it)\n")
        with open(0, "rb", closefd=False) as stdin:
            piped = _text(stdin.read(_PROMPT_BYTES + 1))
    if not (typed or piped):
        raise UsageError('give a prompt: turngate exec "PROMPT", or pipe one in')
    return f"{typed}\n\n<stdin>\n{piped}\n</stdin>" if typed and piped else typed or piped


def _text(data: bytes) -> str:
    if len(data) > _PROMPT_BYTES:
        raise UsageError(f"the prompt is over {_PROMPT_BYTES} bytes: name a file in it")
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n").strip("\n")
    except UnicodeDecodeError:
        raise UsageError("the prompt is not UTF-8 text: convert it, such as with iconv") from None
    return text if text.strip() else ""
