"""Runs the two sides of each scenario in turn, so that both meet the same machine."""

import argparse
import asyncio
import itertools
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import mean, median

import codex_cli_bin
import uvloop

from bench import bill, nodes, report, restarts, stalls, team
from bench.growth import GROWTH, SIZES
from bench.launcher import isolate, mock_model, open_lab
from bench.scenarios import SCENARIOS, Figures, Scenario, require
from bench.worst_inputs import CASES
from tests.support.postgres import running_postgres

REFERENCE = [str(codex_cli_bin.bundled_codex_path())]
TURNGATE = [str(Path(sys.executable).with_name("turngate"))]
Side = tuple[list[str], Scenario]


async def run(
    pairs: Mapping[str, tuple[Side, Side]], options: argparse.Namespace, url: str
) -> report.Runs:
    runs: report.Runs = defaultdict(lambda: ([], []))
    for name, sides in pairs.items():
        if not name.startswith(tuple(options.only or [""])):
            continue
        print(name, file=sys.stderr)
        for _ in range(options.repeat):
            for index, (command, scenario) in enumerate(sides):
                async with open_lab(command, url) as lab:
                    for figure, value in (await asyncio.wait_for(scenario(lab), 300)).items():
                        runs[f"{name}.{figure}"][index].append(value)
    return runs


async def compare(options: argparse.Namespace, url: str) -> None:
    pairs = {name: ((REFERENCE, each), (TURNGATE, each)) for name, each in SCENARIOS.items()}
    if runs := await run(pairs, options, url):
        print(report.comparison(runs, {name: report.Row(name) for name in runs}))
    if options.publish and report.SHOWN.keys() <= runs.keys():
        report.publish("comparison", report.comparison(runs, report.SHOWN))
        report.PAGE.with_suffix(".svg").write_text(report.chart(runs))


async def grow(options: argparse.Namespace, url: str) -> None:
    pairs = {
        name: ((TURNGATE, small), (TURNGATE, large)) for name, (small, large) in GROWTH.items()
    }
    if runs := await run(pairs, options, url):
        print(table := report.growth(runs, SIZES))
        if options.publish and not options.only:
            report.publish("growth", table)


async def postgres(options: argparse.Namespace, url: str) -> None:
    if not "postgres".startswith(tuple(options.only or [""])):
        return
    runs: dict[str, list[Figures]] = defaultdict(list)
    with running_postgres(durable=True) as server:
        for way in [*nodes.WAYS] * options.repeat:
            print(way, file=sys.stderr)
            async with open_lab(TURNGATE, url) as lab:
                runs[way].append(await nodes.figures(lab, way, await server.new_database()))
    print(text := nodes.tables(runs))
    if options.publish:
        report.publish("postgres", text)


async def bills(options: argparse.Namespace, _: str) -> None:
    """Each conversation runs once: its tokens do not depend on the machine's load."""
    if not "bill".startswith(tuple(options.only or [""])):
        return
    reference = await asyncio.wait_for(bill.bill(REFERENCE, bill.OPENAI), 300)
    ours = {}
    for label, vendor in {bill.OPENAI_LABEL: bill.OPENAI, **bill.OTHERS}.items():
        ours[f"{label} | turngate"] = await asyncio.wait_for(bill.bill(TURNGATE, vendor), 300)
    print(table := bill.table({f"{bill.OPENAI_LABEL} | Reference": reference, **ours}))
    if options.publish:
        report.publish("bill", table)
    for label, meter in ours.items():
        require(meter.total.read >= 0.9 * meter.total.total, f"{label}: under 90% cache reads")
        is_dearer = meter.vendor is bill.OPENAI and meter.dollars >= reference.dollars
        require(not is_dearer, "the bill is no lower than the reference's")


async def restart(options: argparse.Namespace, url: str) -> None:
    """Each scenario runs once, since it makes thousands of real turns."""
    if not "restart".startswith(tuple(options.only or [""])):
        return
    figures: Figures = {}
    for scenario in (restarts.cut_turns, restarts.waiting_approvals):
        async with open_lab(TURNGATE, url) as lab:
            figures |= await asyncio.wait_for(scenario(lab), 600)
    print(table := restarts.table(figures))
    if options.publish:
        report.publish("restart", table)
    require(figures["waiting_mb"] < 10, "waiting approvals take 10 MiB or more")


async def flood(options: argparse.Namespace, url: str) -> None:
    if not "team".startswith(tuple(options.only or [""])):
        return
    async with open_lab(TURNGATE, url) as lab:
        samples = await asyncio.wait_for(team.flooded(lab), 300)
    print(table := team.table(samples))
    if options.publish:
        report.publish("team", table)
    for name, figure in itertools.product(team.FLOODS, (median, mean)):
        is_fair = figure(samples[name]) < 2 * figure(samples[team.CALM])
        require(is_fair, f"{name}: the flood doubles the time of the others' turns")


async def worst_inputs(options: argparse.Namespace, url: str) -> None:
    """Each input is sent once, to a server of its own."""
    rows = {}
    for case in CASES:
        if f"stalls.{case.__name__}".startswith(tuple(options.only or [""])):
            print(case.__name__, file=sys.stderr)
            async with open_lab(TURNGATE, url) as lab:
                rows[str(case.__doc__)] = await asyncio.wait_for(stalls.worst_stall(lab, case), 300)
    if rows:
        print(table := stalls.table(rows))
        if options.publish and not options.only:
            report.publish("stalls", table)


PARTS = {
    "compare": compare,
    "bill": bills,
    "grow": grow,
    "restart": restart,
    "team": flood,
    "stalls": worst_inputs,
    "postgres": postgres,
}


def main() -> None:
    parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="by default, all")
    parser.add_argument("--only", action="append", metavar="PREFIX", help="of scenario names")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--publish", action="store_true", help="write docs/benchmarks.md")
    options = parser.parse_args()
    isolate()
    with mock_model() as url:
        for part in options.part or PARTS:
            uvloop.run(PARTS[part](options, url))


main()
