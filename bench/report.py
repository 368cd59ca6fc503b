"""Results as Markdown tables and a chart, written into the benchmark page between its markers."""

import math
import re
from pathlib import Path
from statistics import median
from typing import NamedTuple

Runs = dict[str, tuple[list[float], list[float]]]
PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


class Row(NamedTuple):
    label: str
    goal: float | None = None
    """The ratio that we aim for."""


SHOWN = {
    "stream_stdio.deltas_per_s": Row("Streaming on stdio, deltas/s", 14.9),
    "stream_ws.deltas_per_s": Row("Streaming on a WebSocket, deltas/s", 12.2),
    "fan_out.deliveries_per_s": Row("One stream to 20 clients, deliveries/s", 5.7),
    "concurrent.total_cpu_s": Row("100 streaming turns, CPU s", 10),
    "concurrent.lag_p99_ms": Row("100 streaming turns, p99 lag ms", 167),
    "pipelined_stdio.window_ok_per_s": Row("Pipelined requests on stdio, per s", 6),
    "round_trip_stdio.cheap_p50_ms": Row("Round trip on stdio, ms", 2.2),
    "round_trip_ws.cheap_p50_ms": Row("Round trip on a WebSocket, ms", 2.2),
    "config_read.read_p50_ms": Row("config/read, ms", 4.9),
    "thread_start.start_p50_ms": Row("thread/start, ms", 11.8),
    "turn.plain_p50_ms": Row("A plain turn, ms", 10),
    "unsandboxed.shell_p50_ms": Row("A turn with a command and no sandbox, ms", 5),
    "sandboxed.shell_p50_ms": Row("A turn with a command under workspace-write, ms", 7),
    "sandboxed.threads_first_p50_ms": Row("The same, for a thread's first command, ms"),
    "sandboxed.servers_first_p50_ms": Row("The same, for a server's first command, ms"),
    "subagents.six_p50_ms": Row("A turn with six sub-agents, ms", 8),
    "many_threads.list50_p50_ms": Row("thread/list of 50, ms", 19.5),
    "many_threads.anon_per_thread_mb": Row("Memory a loaded thread, MiB", 54),
    "long_history.resume_ms": Row("Resuming 200 turns, ms", 10.2),
    "idle.one_turn_rss_mb": Row("Resident memory after a turn, MiB", 2.6),
    "idle.one_turn_anon_mb": Row("Anonymous memory after a turn, MiB", 0.53),
    "idle.one_command_rss_mb": Row("Resident memory after a command, MiB"),
    "idle.one_command_anon_mb": Row("Anonymous memory after a command, MiB"),
    "startup.used_home_ms": Row("Start-up, ms", 0.35),
    "first_turn.used_home_ms": Row("Start-up to the first answer, ms", 0.4),
}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def advantage(name: str, runs: Runs) -> float:
    """Above 1, turngate is better."""
    reference, ours = map(median, runs[name])
    better, worse = (ours, reference) if name.endswith("_per_s") else (reference, ours)
    return better / worse if worse > 0 else math.nan


def comparison(runs: Runs, rows: dict[str, Row]) -> str:
    lines = [
        "| Figure | Reference | turngate | Ratio | Goal |",
        "| --- | ---: | ---: | ---: | ---: |",
    ]
    for name, row in rows.items():
        cells = [number(median(side)) for side in runs[name]]
        ratio = f"{advantage(name, runs):.3g}"
        lines.append(f"| {row.label} | {' | '.join(cells)} | {ratio} | {row.goal or ''} |")
    return "\n".join(lines)


def growth(runs: Runs, sizes: dict[str, tuple[int, int]]) -> str:
    lines = [
        "| Figure | Usual size | At that size | Large size | At that size |",
        "| --- | ---: | ---: | ---: | ---: |",
    ]
    for name, sides in runs.items():
        pairs = zip(sizes[name.partition(".")[0]], sides, strict=True)
        cells = " | ".join(f"{size:,} | {number(median(side))}" for size, side in pairs)
        lines.append(f"| `{name}` | {cells} |")
    return "\n".join(lines)


def chart(runs: Runs) -> str:
    """Bars on a log scale, to the right of the axis for a win and to its left for a loss."""
    axis, decade, step = 460, 150, 24
    height = step * len(SHOWN) + 50
    parts = [f'<rect width="860" height="{height}" fill="white"/>']
    for index, (name, row) in enumerate(SHOWN.items()):
        ratio, y = advantage(name, runs), 12 + step * index
        end = axis + decade * math.log10(ratio)
        colour = "#2166ac" if ratio >= 1 else "#b2182b"
        parts += [
            f'<text x="345" y="{y + 13}" text-anchor="end">{row.label}</text>',
            f'<path d="M{axis} {y + 9}H{end:.0f}" stroke="{colour}" stroke-width="17"/>',
            f'<text x="{max(axis, end) + 5:.0f}" y="{y + 13}">{number(ratio)}&#215;</text>',
        ]
    parts += [
        f'<path d="M{axis} 6V{height - 36}" stroke="black"/>',
        f'<text x="{axis - 8}" y="{height - 16}" text-anchor="end">the reference is better</text>',
        f'<text x="{axis + 8}" y="{height - 16}">turngate is better (log scale)</text>',
    ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {height}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])


def publish(section: str, text: str) -> None:
    markers = rf"(?s)(?<=<!-- {section} -->\n).*?(?=<!-- end -->)"
    PAGE.write_text(re.sub(markers, lambda _: text + "\n", PAGE.read_text(), count=1))
