import asyncio
import os
import runpy
from pathlib import Path

import pytest

from tests.support.terminal_ui import TerminalUi

EXAMPLE = Path(__file__).parents[2] / "examples" / "pydantic_ai_backend.py"


@pytest.mark.offline("tmux")
async def test_the_official_ui_drives_the_pydantic_ai_example(serve, socket_folder):
    example = await asyncio.to_thread(runpy.run_path, str(EXAMPLE))
    server = await serve(backend=example["TeaShop"]("test"), config={"model": "tea-shop"})
    async with TerminalUi(socket_folder / "ui", os.environ["PATH"], server.url) as ui:
        await ui.shows("tea-shop")
        await ui.submit("One pot, please")
        await ui.shows("It costs 4 euros")
        await ui.press("y")
        assert "■" not in await ui.shows("The tea is on its way")
