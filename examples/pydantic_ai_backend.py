"""A pydantic-ai agent behind the official UI.

    pip install 'pydantic-ai-slim[openai]'
    python examples/pydantic_ai_backend.py openai:gpt-5.5 ws://127.0.0.1:4500
    codex --remote ws://127.0.0.1:4500

With the model name `test` it needs no key.
"""

import asyncio
import sys

from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, TextPart

from turngate import AppServer, Turn
from turngate.providers.history import Message, text_of
from turngate.providers.model import Usage

agent = Agent(deps_type=Turn, instructions="You take orders for a tea shop.")


@agent.tool
async def order_tea(context: RunContext[Turn], kind: str) -> str:
    """Order one pot of tea."""
    if await context.deps.confirm(f"order a pot of {kind}", "It costs 4 euros."):
        return "The tea is on its way."
    return "The customer said no."


class TeaShop:
    def __init__(self, model: str) -> None:
        self._model = model

    async def run_turn(self, turn: Turn) -> None:
        past = [_convert(entry) for entry in turn.history if isinstance(entry, Message)]
        prompt = "\n".join(given.text for given in turn.take_input())
        await turn.before_request()
        running = agent.run_stream(prompt, model=self._model, deps=turn, message_history=past)
        async with running as run:
            await turn.say(run.stream_text(delta=True))
        used = run.usage
        turn.responded(Usage(input_tokens=used.input_tokens, output_tokens=used.output_tokens))


def _convert(message: Message) -> ModelMessage:
    if message.role == "assistant":
        return ModelResponse([TextPart(text_of(message.content))])
    return ModelRequest.user_text_prompt(text_of(message.content))


if __name__ == "__main__":
    model, url = sys.argv[1:]
    app = AppServer(backend=TeaShop(model), config={"model": model})
    asyncio.run(app.serve(url, on_ready=lambda url: print("listening on", url, file=sys.stderr)))
