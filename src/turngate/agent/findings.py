"""Turns a reviewer's JSON into the text that clients show as its findings.

Models keep to a form loosely, so whatever is not understood is passed on as it was written.
"""

import itertools
import os
import re
from typing import Any

import msgspec

from turngate.agent.loose_json import read_value
from turngate.protocol.wire import Json
from turngate.regex import lazy_regex

_OPENING = lazy_regex(r"^[ \t]*+(?:```\w*+\s*+)?(?=\{)", re.MULTILINE)
_CLOSING = lazy_regex(r"(?:\s*+```)?[ \t\r]*+$", re.MULTILINE)
_MOST_TRIES = 8
_HAS_PRIORITY = lazy_regex(r"\[P\d\]")
_NOTHING_FOUND = "The reviewer found no defect."


def findings_text(answer: str, cwd: str) -> str | None:
    """An answer with its JSON report written out. None if it holds no report."""
    for opening in itertools.islice(_OPENING.finditer(answer), _MOST_TRIES):
        try:
            report, end = read_value(answer, opening.end())
        except ValueError:
            continue
        closing = _CLOSING.match(answer, end)
        if closing and isinstance(report.get("findings"), list):
            around = answer[: opening.start()].strip(), answer[closing.end() :].strip()
            written = _report(report, cwd)
            if not written and any(around):  # a review in prose, which may only quote it
                return None
            return _paragraphs(around[0], written or _NOTHING_FOUND, around[1])
    return None


def _report(report: Json, cwd: str) -> str:
    findings = [_finding(each, cwd) for each in report.pop("findings")]
    report.pop("overall_confidence_score", None)
    verdict = _take(report, "overall_correctness")
    explanation = _take(report, "overall_explanation") or verdict
    # Clients know the findings by these headings.
    heading = "Full review comments:" if len(findings) > 1 else "Review comment:"
    listed = [heading, *findings] if findings else []
    return _paragraphs(explanation, "\n".join(_leftovers(report)), *listed)


def _finding(finding: Any, cwd: str) -> str:
    if not isinstance(finding, dict):
        return f"- {_plain(finding)}"
    finding.pop("confidence_score", None)
    title = " ".join(_take(finding, "title").split()) or "Finding"
    priority = _take(finding, "priority").strip("[]")
    if priority and not _HAS_PRIORITY.match(title):
        title = f"[{'P' if priority.isdigit() else ''}{priority}] {title}"
    if place := _place(finding.get("code_location"), cwd):
        del finding["code_location"]
        title = f"{title} \N{EM DASH} {place}"
    body = "\n".join(filter(None, [_take(finding, "body"), *_leftovers(finding)]))
    return "\n".join([f"- {title}", *(f"  {line}".rstrip() for line in body.splitlines())])


class _Lines(msgspec.Struct, forbid_unknown_fields=True):
    """The first and the last line of a finding."""

    start: int
    end: int | None = None


class _Location(msgspec.Struct, forbid_unknown_fields=True):
    """Where a finding is."""

    absolute_file_path: str
    line_range: _Lines | None = None


def _place(given: object, cwd: str) -> str | None:
    try:
        location = msgspec.convert(given, _Location, strict=False)
    except msgspec.ValidationError:
        return None
    path = os.path.join(cwd, location.absolute_file_path)
    lines = location.line_range
    return f"{path}:{lines.start}-{lines.end or lines.start}" if lines else path


def _take(fields: Json, name: str) -> str:
    return _plain(fields.pop(name, None))


def _leftovers(fields: Json) -> list[str]:
    return [f"{name}: {text}" for name, value in fields.items() if (text := _plain(value))]


def _plain(value: object) -> str:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else msgspec.json.encode(value).decode()


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
