"""Listens in on a client that is not ours, and checks what it is sent against the schema."""

import asyncio
import contextlib
import json
import struct

from yarl import URL


class Recording:
    """One connection."""

    def __init__(self, schema):
        self.calls, self.messages, self.problems = [], [], []
        self.refused = []
        """The methods that were answered with an error."""
        self.answers = []
        """The client's replies to the server's requests."""
        self._schema, self._pending = schema, {}

    def from_client(self, frame):
        if "method" in (message := json.loads(frame)):
            self.calls.append(message)
            self._pending[message.get("id")] = message["method"]
        else:
            self.answers.append(message)

    def from_server(self, frame):
        self.messages.append(message := json.loads(frame))
        if "method" in message:
            self.problems += self._schema.problems_in_message(message)
        elif "error" in message:
            self.refused.append((self._pending.pop(message["id"]), message["error"]["message"]))
        else:
            method = self._pending.pop(message["id"])
            self.problems += self._schema.problems_in_result(method, message["result"])


class SocketTap:
    """Passes each byte on as it is, so the client still meets the server's own WebSocket code."""

    def __init__(self, schema, target, folder):
        self.recordings = []
        self._schema, self._target, self._path = schema, target, folder / "tap.sock"
        self._relays, self._news = [], asyncio.Event()

    async def __aenter__(self):
        if self._target.startswith("unix:"):
            self._listener = await asyncio.start_unix_server(self._relay, self._path)
            self.url = f"unix://{self._path}"
        else:
            self._listener = await asyncio.start_server(self._relay, "127.0.0.1", 0)
            self.url = f"ws://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        await asyncio.gather(*self._relays)
        assert [problem for each in self.recordings for problem in each.problems] == []

    def called(self, method):
        """The params of each request of this method so far."""
        calls = (call for each in self.recordings for call in each.calls)
        return [call.get("params") for call in calls if call["method"] == method]

    @contextlib.asynccontextmanager
    async def until_called(self, method):
        """Ends once a request of this method has come since its start."""
        before = len(self.called(method))
        yield
        while len(self.called(method)) == before:
            self._news.clear()
            await self._news.wait()

    async def _relay(self, from_client, to_client):
        self._relays.append(asyncio.current_task())
        self.recordings.append(recording := Recording(self._schema))
        if self._target.startswith("unix:"):
            opening = asyncio.open_unix_connection(self._target.removeprefix("unix://"))
        else:
            opening = asyncio.open_connection("127.0.0.1", URL(self._target).port)
        try:
            from_server, to_server = await opening
        except OSError:  # the server is being restarted
            to_client.close()
            return

        def hear(frame):
            recording.from_client(frame)
            self._news.set()

        await asyncio.gather(
            _copy(from_client, to_server, hear),
            _copy(from_server, to_client, recording.from_server),
        )


async def _copy(reader, writer, record):
    async def take(count):
        writer.write(data := await reader.readexactly(count))
        return data

    with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
        writer.write(await reader.readuntil(b"\r\n\r\n"))
        while True:
            first, second = await take(2)
            if layout := {126: "!H", 127: "!Q"}.get(size := second & 127):
                (size,) = struct.unpack(layout, await take(struct.calcsize(layout)))
            mask = await take(4) if second & 128 else bytes(4)
            payload = await take(size)
            if first & 15 == 1:
                record(bytes(byte ^ mask[index % 4] for index, byte in enumerate(payload)))
