"""A recording client for any transport. All that it receives is checked against the schema."""

import asyncio
import itertools
import json

from turngate import RpcError


class Client:
    """A transport subclasses it with `send` and `close`, and feeds `received` and `ended`."""

    def __init__(self, schema):
        self.messages = []
        """Everything received, in order."""
        self.problems = []
        self.closed = False
        self._schema = schema
        self._ids = itertools.count(1)
        self._pending = {}
        self._news = asyncio.Event()

    def received(self, frame):
        message = json.loads(frame)
        self.messages.append(message)
        if "method" in message:
            self.problems += self._schema.problems_in_message(message)
        elif message["id"] in self._pending:
            method, reply = self._pending[message["id"]]
            if "result" in message:
                self.problems += self._schema.problems_in_result(method, message["result"])
            if not reply.done():
                reply.set_result(message)
            elif not reply.cancelled():
                self.problems.append(f"{method} was answered twice")
        self._news.set()

    def ended(self):
        self.closed = True
        for _, reply in self._pending.values():
            reply.cancel()
        self._news.set()

    def request(self, method, /, **params):
        """Send now. The future yields the whole reply, and is cancelled if the connection ends."""
        request_id, reply = next(self._ids), asyncio.get_running_loop().create_future()
        self._pending[request_id] = method, reply
        self.send(json.dumps({"id": request_id, "method": method, "params": params}).encode())
        return reply

    async def call(self, method, /, **params):
        reply = await self.request(method, **params)
        if error := reply.get("error"):
            raise RpcError(error["message"], code=error["code"], **error["data"])
        return reply["result"]

    async def error(self, method, /, **params):
        """The error of a request that must fail."""
        reply = await self.request(method, **params)
        assert "error" in reply, reply
        return reply["error"]

    async def initialize(self, name="tests", **capabilities):
        capabilities = {"experimentalApi": True, **capabilities}
        info = {"name": name, "version": "1"}
        return await self.call("initialize", clientInfo=info, capabilities=capabilities)

    def answer(self, request, **result):
        self.send(json.dumps({"id": request["id"], "result": result}).encode())

    async def until(self, matches, since=0):
        """The first message that matches, from index `since` on, whenever it comes."""
        while True:
            for message in self.messages[since:]:
                if matches(message):
                    return message
            since = max(since, len(self.messages))
            if self.closed:
                raise ConnectionError("the connection ended")
            self._news.clear()
            await self._news.wait()

    async def message(self, method, since=0, **expected):
        """The first notification or server request of this method, with these params."""
        return await self.until(
            lambda message: (
                message.get("method") == method and expected.items() <= message["params"].items()
            ),
            since,
        )

    async def notified(self, method, since=0, **expected):
        return (await self.message(method, since, **expected))["params"]

    def seen(self, method, since=0):
        """The params of each message of this method so far."""
        return [each["params"] for each in self.messages[since:] if each.get("method") == method]

    async def start_thread(self, **params):
        return (await self.call("thread/start", **params))["thread"]["id"]

    async def start_turn(self, thread, text, **params):
        said = [{"type": "text", "text": text}]
        return (await self.call("turn/start", threadId=thread, input=said, **params))["turn"]["id"]

    async def turn_end(self, turn):
        ended = await self.until(
            lambda message: (
                message.get("method") == "turn/completed"
                and message["params"]["turn"]["id"] == turn
            )
        )
        return ended["params"]["turn"]

    async def turn(self, thread, text, **params):
        return await self.turn_end(await self.start_turn(thread, text, **params))

    def items(self, kind):
        """The completed items of this type so far."""
        completed = (params["item"] for params in self.seen("item/completed"))
        return [item for item in completed if item["type"] == kind]


class DirectClient(Client):
    """Attached to a server in this process. `connection.outbox.pause()` makes it slow."""

    reconnects = True

    def __init__(self, schema, app, user=None):
        super().__init__(schema)
        self.app, self.connection = app, app._services.hub.connect(self, user=user)

    def write(self, frames):
        for frame in frames:
            self.received(frame)

    def overflowed(self):
        self.close()

    def send(self, frame):
        self.connection.receive(frame)

    def close(self):
        self.connection.close()
        self.ended()
