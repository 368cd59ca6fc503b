"""`turngate user` keeps the users of a team's server. Running servers follow within seconds."""

import argparse
import contextlib
import os
import secrets
import stat
import sys
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation

from msgspec.structs import replace

from turngate.cli import settings, store_flag
from turngate.cli.process import UsageError
from turngate.cli.text import STDOUT, one_line, print_json, write_all
from turngate.costs.prices import dollars
from turngate.methods.audit import audit_page
from turngate.principal import Principal
from turngate.protocol.audit import AuditListParams, AuditView
from turngate.protocol.wire import now_ms
from turngate.server.app import AppServer, services_of
from turngate.services import Services
from turngate.store import ledger, user_values, users
from turngate.store.records import is_amount
from turngate.store.sql import Sql
from turngate.store.users import UserRecord
from turngate.users.audit import new_entry
from turngate.users.tokens import digest

_ACTIONS = {
    "add": "add a user, and print their token, once",
    "list": "list the users, with what each has spent this month",
    "set": "change a user's rights or budget",
    "rotate": "print a new token for a user, and end the old one",
    "remove": "end a user's access and work; their threads and files stay",
    "restore": "let a removed user back in, and print their new token",
    "reset": "forget a user's settings, key and MCP logins; their threads and files stay",
    "audit": "show who ran, approved and changed what, newest first",
}
_GIVE_A_TOKEN = ("add", "rotate", "restore")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(
        dest="action", required=True, metavar="ACTION", parser_class=argparse.ArgumentParser
    )
    for name, summary in _ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add = action.add_argument
        if name == "audit":
            add("name", nargs="?", metavar="NAME", help="only this user")
            add("--thread", metavar="ID", help="only this thread")
            add("--limit", type=int, default=100, metavar="N", help="at most so many (100)")
            add("--json", action="store_true", help="print one JSON object a line")
        elif name != "list":
            add("name", type=_name, metavar="NAME")
        if name in ("add", "set"):
            add(
                "--admin",
                action=argparse.BooleanOptionalAction,
                default=argparse.SUPPRESS,
                help="whether they reach all threads and methods",
            )
            add(
                "--budget-usd",
                type=_budget,
                default=argparse.SUPPRESS,
                metavar="N",
                help="what they may spend in a month, or `none`",
            )
        store_flag.add_arguments(action)


def _name(text: str) -> str:
    try:
        return Principal(text).name
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None


def _budget(text: str) -> Decimal | None:
    if text.lower() == "none":
        return None
    with contextlib.suppress(InvalidOperation):
        if is_amount(Decimal(text)):
            return Decimal(text)
    raise argparse.ArgumentTypeError(f"{text!r} is no number of dollars, like 50 or 2.5")


async def run(arguments: argparse.Namespace) -> int:
    config = settings.overrides(arguments.config)
    async with AppServer(config=config, store=store_flag.checked(arguments.store)) as app:
        command = {"list": _list, "audit": _audit}.get(arguments.action, _change)
        await command(services_of(app), arguments)
    return 0


async def _change(services: Services, arguments: argparse.Namespace) -> None:
    action = arguments.action
    token = f"tg_{secrets.token_urlsafe(32)}" if action in _GIVE_A_TOKEN else None
    terms = {key: value for key, value in vars(arguments).items() if key in ("admin", "budget_usd")}
    if action == "set" and not terms:
        raise UsageError("give --admin, --no-admin or --budget-usd")

    async def job(db: Sql) -> str | None:
        known = await users.get(db, arguments.name)
        if problem := _problem(action, arguments.name, known):
            return problem
        old = known or UserRecord(Principal(arguments.name))
        user = replace(old.principal, **terms)
        token_sha256 = digest(token) if token else old.token_sha256
        is_removed = action == "remove" or (old.removed and action != "restore")
        await users.put(db, UserRecord(user, token_sha256, is_removed))
        if action == "reset":
            await user_values.forget_all(db, user.name)
        facts = {"user": user.name, "admin": user.admin, "budgetUsd": _shown(user.budget_usd)}
        sql, row = ledger.insertion(new_entry(None, f"user {action}", facts))
        await db.fetch(sql, *row)
        return None

    if problem := await services.store.database.write(job):
        raise UsageError(problem)
    if token:
        _print_token(arguments.name, token)


def _print_token(name: str, token: str) -> None:
    """Print a new token. If stdout is a file, first make that file private."""
    if stat.S_ISREG(os.fstat(STDOUT).st_mode):
        with contextlib.suppress(OSError):  # it may be another account's, as under sudo
            os.fchmod(STDOUT, 0o600)
    write_all(STDOUT, f"{token}\n")
    print(f"That is {name}'s token. It cannot be shown again.", file=sys.stderr)


def _problem(action: str, name: str, known: UserRecord | None) -> str | None:
    if not known:
        return None if action == "add" else f"there is no user {name}: see `turngate user list`"
    if known.removed and action not in ("restore", "remove", "reset"):
        return (
            f"{name} was removed, and still has threads and files. For the same person run"
            f" `turngate user restore {name}`; give anyone else another name"
        )
    if action == "add" or (action == "restore" and not known.removed):
        return f"{name} is a user already: `turngate user rotate {name}` gives a new token"
    return None


async def _list(services: Services, arguments: argparse.Namespace) -> None:
    database = services.store.database
    records = await database.read(lambda db: users.changed_since(db, 0))
    if not records:
        print("There are no users. Add one with `turngate user add NAME`.")
        return
    rows = [("Name", "Role", "Budget USD", "Spent this month")]
    for record in sorted(records, key=lambda each: each.principal.name):
        user = record.principal
        spent = await ledger.Ledger(database).charged(user.name, ledger.month_of(now_ms()))
        role = "removed" if record.removed else "admin" if user.admin else "user"
        rows.append((user.name, role, _shown(user.budget_usd), f"{spent:,.4f}"))
    width = max(len(row[0]) for row in rows)
    for name, role, budget, used in rows:
        print(f"{name:{width}}  {role:7}  {budget:>10}  {used:>16}")


def _shown(budget: Decimal | float | None) -> str:
    return "none" if budget is None else dollars(Decimal(str(budget)))


async def _audit(services: Services, arguments: argparse.Namespace) -> None:
    params = AuditListParams(user=arguments.name, thread_id=arguments.thread)
    left = arguments.limit
    while left > 0:
        page = await audit_page(services, replace(params, limit=left))
        for each in page.data:
            if arguments.json:
                print_json(each)
            else:
                write_all(STDOUT, f"{_audit_line(each)}\n")
        left = left - len(page.data) if page.next_cursor else 0
        params = replace(params, cursor=page.next_cursor)


def _audit_line(entry: AuditView) -> str:
    time = datetime.fromtimestamp(entry.at_ms // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    words = time, entry.user or "(server)", entry.action, entry.outcome, entry.thread_id or "-"
    return one_line("  ".join([*words, bytes(entry.detail).decode()]))
