"""A server with a method and a tool of its own. `python examples/notes.py` serves it on stdio."""

import asyncio

from turngate import AppServer, Call, Params, ToolCall, exclusive

app = AppServer()
notes: dict[str, str] = {}


class Note(Params):  # camelCase on the wire
    thread_id: str
    text: str


# In the thread's own queue: a turn that is started behind this request sees the note.
@app.method("acme/note/set", scope=lambda note: exclusive("thread", note.thread_id))
async def set_note(call: Call, note: Note) -> None:
    notes[note.thread_id] = note.text


@app.tool()
async def read_note(call: ToolCall) -> str:
    """Return the note pinned to this thread."""
    return notes.get(call.thread_id, "There is no note.")


if __name__ == "__main__":
    asyncio.run(app.serve("stdio://"))
