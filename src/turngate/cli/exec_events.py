"""A turn's events in the JSONL form of `codex exec --json`, which Codex's TypeScript SDK reads."""

import itertools
from collections.abc import Iterator

from turngate.cli.exec_output import Output, TokenTotals, as_json, explain, warning_in
from turngate.protocol.wire import Json
from turngate.text import snake_case

_ONLY_WHEN_COMPLETE = ("agent_message", "reasoning")
_USAGE_FIELDS = (
    "input_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
    "output_tokens",
    "reasoning_output_tokens",
)


class ExecEvents:
    """Translates one thread's notifications. Items are numbered in the order of first mention."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._open: dict[str, str] = {}
        """The id in the output of each item that has started there."""
        self._plan: Json | None = None
        self._tokens = TokenTotals()

    def opened(self, thread_id: str) -> Iterator[Output]:
        yield from as_json({"type": "thread.started", "thread_id": thread_id})

    def render(self, message: Json) -> Iterator[Output]:
        self._tokens.note(message)
        for event in self._events(message["method"], message["params"]):
            yield from as_json(event)

    def render_subagent(self, message: Json) -> Iterator[Output]:
        """Nothing, since a reader would take the end of its turn for the end of the run."""
        self._tokens.note(message)
        return iter(())

    def _events(self, method: str, params: Json) -> Iterator[Json]:
        match method:
            case "turn/started":
                yield {"type": "turn.started"}
            case "item/started":
                if (item := _item(params["item"])) and item["type"] not in _ONLY_WHEN_COMPLETE:
                    self._open[params["item"]["id"]] = item_id = self._new_id()
                    yield {"type": "item.started", "item": {"id": item_id, **item}}
            case "item/completed":
                if item := _item(params["item"]):
                    item_id = self._open.pop(params["item"]["id"], "") or self._new_id()
                    yield {"type": "item.completed", "item": {"id": item_id, **item}}
            case "turn/plan/updated":
                yield self._plan_event(params["plan"])
            case "error":
                yield {"type": "error", "message": explain(params["error"])}
            case "turn/completed":
                yield from self._end(params["turn"])
        if warning := warning_in(method, params):
            item = {"id": self._new_id(), "type": "error", "message": warning}
            yield {"type": "item.completed", "item": item}

    def _plan_event(self, steps: list[Json]) -> Json:
        kind = "item.updated" if self._plan else "item.started"
        self._plan = {
            "id": self._plan["id"] if self._plan else self._new_id(),
            "type": "todo_list",
            "items": [
                {"text": each["step"], "completed": each["status"] == "completed"} for each in steps
            ],
        }
        return {"type": kind, "item": self._plan}

    def _end(self, turn: Json) -> Iterator[Json]:
        if self._plan:
            yield {"type": "item.completed", "item": self._plan}
        if turn["status"] == "completed":
            used = {snake_case(name): count for name, count in self._tokens.counts().items()}
            usage = {name: used.get(name, 0) for name in _USAGE_FIELDS}
            yield {"type": "turn.completed", "usage": usage}
        elif turn["status"] == "failed":
            yield {"type": "turn.failed", "error": {"message": explain(turn["error"])}}

    def _new_id(self) -> str:
        return f"item_{next(self._numbers)}"


def _item(item: Json) -> Json | None:
    """An item without its id, or None if that form has no such item."""
    fields: Json
    match item["type"]:
        case "agentMessage":
            fields = {"text": item["text"]}
        case "reasoning" if text := "\n".join(item["summary"] or item["content"]):
            fields = {"text": text}
        case "commandExecution":
            fields = {
                "command": item["command"],
                "aggregated_output": item["aggregatedOutput"] or "",
                "exit_code": item["exitCode"],
            }
        case "fileChange":
            changes = item["changes"]
            fields = {"changes": [{"path": c["path"], "kind": c["kind"]["type"]} for c in changes]}
            if item["status"] == "declined":  # which only a command can be there
                item = item | {"status": "failed"}
        case "mcpToolCall":
            fields = {name: item[name] for name in ("server", "tool", "arguments", "error")}
            result = item["result"]
            fields["result"] = result and {snake_case(name): result[name] for name in result}
        case "collabAgentToolCall":
            item = item | {"type": "collabToolCall"}
            names = "senderThreadId", "receiverThreadIds", "prompt"
            fields = {
                "tool": snake_case(item["tool"]),
                **{snake_case(name): item[name] for name in names},
            }
            fields["agents_states"] = {
                child: state | {"status": snake_case(state["status"])}
                for child, state in item["agentsStates"].items()
            }
        case "webSearch":
            fields = {"query": item["query"]}
        case _:
            return None
    status = {"status": snake_case(item["status"])} if "status" in item else {}
    return {"type": snake_case(item["type"]), **fields, **status}
