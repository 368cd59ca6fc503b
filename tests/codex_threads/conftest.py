import pytest

from tests.codex_threads.rollouts import exchange, line, message
from turngate.protocol.wire import new_id


@pytest.fixture
def write_rollout(home, workspace):
    def write(*prompts):
        thread, folder = new_id(), home / "sessions" / "2025" / "05" / "01"
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"rollout-2025-05-01T10-00-00-{thread}.jsonl"
        meta = line("session_meta", id=thread, cwd=str(workspace), model_provider="gone")
        context = line(
            "response_item", **message("user", "<environment_context>old</environment_context>")
        )
        path.write_text(
            "".join([meta, context, *(each for prompt in prompts for each in exchange(prompt))])
        )
        return thread, path

    return write
