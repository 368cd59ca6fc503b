"""`turngate cost` prints the ledger. It starts no worker and sends nothing."""

import argparse
from datetime import date
from decimal import Decimal
from typing import get_args

from rich import box
from rich.table import Table

from turngate.cli import settings, store_flag
from turngate.cli.tables import PlainConsole, as_tree
from turngate.cli.text import explicit, print_json
from turngate.methods.costs import cost_report
from turngate.protocol.costs import Cost, CostGroup, CostParams, CostReport, Grouping
from turngate.server.app import AppServer, services_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--by", choices=get_args(Grouping), default="day", help="what a row is (default: day)")
    add("--since", type=_day, metavar="DAY", help="the first day, as 2026-01-31")
    add("--until", type=_day, metavar="DAY", help="the last day")
    add("--time-zone", metavar="NAME", help="as Europe/Paris (default: this machine's)")
    add("--thread", metavar="ID", help="only this thread and its sub-agents")
    add("--user", metavar="NAME", help="only this user of a team's server")
    add("--json", action="store_true", help="print the result of turngate/cost/read")
    store_flag.add_arguments(parser)


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no day like 2026-01-31") from None


async def run(arguments: argparse.Namespace) -> int:
    params = CostParams(
        thread_id=arguments.thread,
        user=arguments.user,
        since=arguments.since,
        until=arguments.until,
        time_zone=arguments.time_zone,
        group_by=arguments.by,
    )
    config = settings.overrides(arguments.config)
    async with AppServer(config=config, store=store_flag.checked(arguments.store)) as app:
        report = await cost_report(services_of(app), params)
    if arguments.json:
        print_json(report)
    elif report.groups:
        _print_table(report, arguments.by)
    else:
        has_period = arguments.since or arguments.until or arguments.time_zone
        print("No model requests are on record" + (" for that period." if has_period else "."))
    return 0


def _print_table(report: CostReport, grouping: str) -> None:
    console = PlainConsole()
    table = Table(box=box.SIMPLE, show_footer=True, show_edge=False, pad_edge=False)
    table.add_column(grouping.title(), "Total", overflow="fold")
    headers = "Turns", "Input", "Cached", "Output", "USD"
    for header, footer in zip(headers, _figures(report.total), strict=True):
        table.add_column(header, footer, justify="right", no_wrap=True)
    for indent, group in as_tree(report.groups, lambda each: (each.key, each.parent_thread_id)):
        table.add_row(indent + _label(group), *_figures(group.cost))
    console.print(table)
    console.print("", *_notes(report), sep="\n")


def _label(group: CostGroup) -> str:
    words = " ".join(filter(None, (group.name, group.status, group.reason))).split()
    return explicit(" ".join([group.key, *words]))


def _figures(cost: Cost) -> list[str]:
    tokens = cost.tokens
    known = Decimal(cost.known_usd)
    turns = sum(cost.turns.values())
    counts = turns, tokens.input_tokens, tokens.cached_input_tokens, tokens.output_tokens
    usd = "<0.0001" if 0 < known < Decimal("0.0001") else f"{known:,.4f}"
    if cost.unpriced_requests or cost.cut_requests:
        usd = f"{usd} + ?" if known else "?"
    return [*(f"{count:,}" for count in counts), usd]


def _notes(report: CostReport) -> list[str]:
    total = report.total
    turns = ", ".join(f"{count:,} {status}" for status, count in total.turns.items() if count)
    notes = [f"Turns: {turns}. Time zone: {explicit(report.time_zone)}."]
    if count := total.unpriced_requests:
        notes.append(f"? Requests with no price or no usage: {count:,}. Set [costs.prices].")
    if count := total.cut_requests:
        notes.append(f"? Requests that were stopped before their usage came: {count:,}.")
    return notes
