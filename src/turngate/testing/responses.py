"""The scripted model's Responses API."""

import json

from turngate.protocol.wire import Json
from turngate.providers.history import (
    Entry,
    Image,
    Message,
    Part,
    Reasoning,
    SearchStep,
    Text,
    ToolCall,
    ToolOutput,
    text_of,
)
from turngate.providers.replay import parse_arguments
from turngate.testing.steps import (
    CallStep,
    EndStep,
    FailureStep,
    RefusalStep,
    UsageStep,
    WebSearchStep,
)
from turngate.testing.wire import Api, RecordedRequest, event, halves, new_id, read_tool, require


class ResponsesApi(Api):
    """One exchange on `/v1/responses`, which takes back only reasoning that it gave out."""

    name = "responses"
    call_id_pattern = r".{1,64}"
    overflow = RefusalStep(
        400, "Your input exceeds the context window of this model.", "context_length_exceeded"
    )
    _index = -1
    _item: Json
    _output: tuple[Json, ...] = ()
    """The items that are done, which the last event repeats."""

    def decode(self, request: RecordedRequest) -> None:
        request.instructions = request.body.get("instructions", "")
        self._custom_tools: set[str] = set()
        self._output_types: dict[str, str] = {}
        for tool in request.body.get("tools", ()):
            self._read_tool(request, tool)
        request.tool_choice = request.body.get("tool_choice", "auto")
        history = [self._entry(item) for item in request.body["input"]]
        request.history = history
        first = history[0] if history else None
        if not request.instructions and isinstance(first, Message) and first.role == "developer":
            request.instructions = text_of(first.content)
            request.history = history[1:]
        for entry, following in zip(history, [*history[1:], None], strict=False):
            if type(entry) is Reasoning:
                said = isinstance(following, Message) and following.role == "assistant"
                acted = isinstance(following, ToolCall | Reasoning)
                require(said or acted, "reasoning lacks the item that followed it")

    def _read_tool(self, request: RecordedRequest, tool: Json) -> None:
        if tool["type"] == "custom":
            require(not tool.keys() & {"parameters", "strict"}, "a custom tool has no schema")
            form = tool.get("format", {"type": "text"})
            is_grammar = form.get("syntax") in ("lark", "regex") and form["definition"]
            require(form["type"] == "text" or is_grammar, "unknown format")
            self._custom_tools.add(tool["name"])
            request.tools.append(tool["name"])
        elif tool["type"] == "web_search":
            request.search = tool
        else:
            require(tool["type"] == "function", f"unknown tool type {tool['type']}")
            read_tool(request, tool["name"], tool["parameters"])

    def _entry(self, item: Json) -> Entry:
        kind = item.get("type", "message")
        if kind == "reasoning":
            require(item.get("encrypted_content") in self.issued, "reasoning from elsewhere")
            return Reasoning([part["text"] for part in item["summary"]], [], "scripted")
        if kind == "web_search_call":
            require(item["id"] in self.issued and item["status"], "a search from elsewhere")
            return SearchStep([], [], "scripted", id=item["id"], stage="whole")
        if kind in ("function_call", "custom_tool_call"):
            self._output_types[item["call_id"]] = f"{kind}_output"
            if kind == "function_call":
                return ToolCall(item["call_id"], item["name"], item["arguments"])
            return ToolCall(item["call_id"], item["name"], json.dumps({"input": item["input"]}))
        if kind in ("function_call_output", "custom_tool_call_output"):
            require(self._output_types.get(item["call_id"], kind) == kind, f"no call for a {kind}")
            return ToolOutput(item["call_id"], _parts(item["output"], "input_text"))
        require(kind == "message", f"unknown item type {kind}")
        role = "developer" if item["role"] == "system" else item["role"]
        require(role in ("developer", "user", "assistant"), f"unknown role {role}")
        text_type = "output_text" if role == "assistant" else "input_text"
        return Message(role, _parts(item["content"], text_type), item.get("phase"))  # type: ignore[arg-type]

    def start(self) -> bytes:
        return event("response.created", response={"id": self.id, "status": "in_progress"})

    def open(self, kind: str) -> bytes:
        if kind == "text":
            return self._add(type="message", id=new_id("msg"), role="assistant", content=[])
        return self._add(type="reasoning", id=new_id("rs"), summary=[])

    def fragment(self, kind: str, text: str) -> bytes:
        if kind == "text":
            return self._delta("output_text", text, content_index=0)
        return self._delta("reasoning_summary_text", text, summary_index=0)

    def close(self, kind: str, whole: str) -> bytes:
        if kind == "text":
            return self._done(content=[{"type": "output_text", "text": whole, "annotations": []}])
        proof = new_id("encrypted")
        self.issued.add(proof)
        return self._done(
            summary=[{"type": "summary_text", "text": whole}], encrypted_content=proof
        )

    def call(self, call_id: str, step: CallStep) -> bytes:
        is_custom = step.name in self._custom_tools
        kind = "custom_tool_call" if is_custom else "function_call"
        field = "input" if is_custom else "arguments"
        text = step.arguments
        if is_custom:
            text = (parse_arguments(text) or {}).get("input", text)
        added = self._add(
            type=kind, id=new_id("fc"), call_id=call_id, name=step.name, **{field: ""}
        )
        deltas = [self._delta(f"{kind}_{field}", half) for half in halves(text)]
        status = "incomplete" if step.is_cut else "completed"
        return b"".join([added, *deltas, self._done(status=status, **{field: text})])

    def search(self, step: WebSearchStep) -> bytes:
        added = self._add(type="web_search_call", id=new_id("ws"), status="in_progress")
        self.issued.add(self._item["id"])
        return added + self._done(action={"type": "search", "query": step.query})

    def fail(self, failure: FailureStep) -> bytes:
        error = {"code": failure.code, "message": failure.message}
        return event("response.failed", response={"id": self.id, "error": error})

    def end(self, tokens: UsageStep, ending: EndStep) -> bytes:
        usage = {
            "input_tokens": tokens.input,
            "input_tokens_details": {"cached_tokens": tokens.cached},
            "output_tokens": tokens.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": tokens.input + tokens.output,
        }
        last = b""
        if ending.kind == "declined":
            last = self.open("text") + self._delta("refusal", ending.reason, content_index=0)
            last += self._done(content=[{"type": "refusal", "refusal": ending.reason}])
        elif ending.kind == "calls":
            last = self._add(type="function_call", id=new_id("fc"), call_id=new_id("call"))
        at_limit = ending.kind == "length"
        status = "incomplete" if at_limit else "completed"
        details = {"reason": "max_output_tokens"} if at_limit else None
        response = {"id": self.id, "status": status, "usage": usage, "incomplete_details": details}
        return last + event(f"response.{status}", response={**response, "output": self._output})

    def _add(self, **item: object) -> bytes:
        self._item = item
        self._index += 1
        return event("response.output_item.added", output_index=self._index, item=item)

    def _delta(self, of: str, text: str, **place: int) -> bytes:
        where = {"item_id": self._item["id"], "output_index": self._index, **place}
        return event(f"response.{of}.delta", delta=text, **where)

    def _done(self, **fields: object) -> bytes:
        item = self._item | {"status": "completed"} | fields
        self._output += (item,)
        return event("response.output_item.done", output_index=self._index, item=item)


def _parts(content: str | list[Json], text_type: str) -> list[Part]:
    if isinstance(content, str):
        return [Text(content)]
    parts: list[Part] = []
    for part in content:
        if part["type"] == "input_image" and text_type == "input_text":
            detail = part.get("detail")
            parts.append(Image(part["image_url"], None if detail == "auto" else detail))
        else:
            require(part["type"] == text_type, f"{part['type']} is not allowed here")
            parts.append(Text(part["text"]))
    return parts
