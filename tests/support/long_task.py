"""A task of 30 steps whose effects can be counted, with its model and its user."""

import random
import re

from turngate.providers.history import ToolCall
from turngate.testing import call, say

STEPS = 30
_STEP = re.compile(r"step-(\d+)")


class LongTask:
    """Each step adds its own line to one of two files, by a command or by a patch.

    The model goes by its history, so it never repeats a step. The user declines one in six.
    """

    def __init__(self, seed, folder, *, asks=True):
        chance = random.Random(seed)
        self.is_patch = [chance.random() < 0.3 for _ in range(STEPS)]
        self.policy = "untrusted" if asks else "never"
        self.done = 0
        """How many steps the model has seen answered."""
        self._together = [chance.choice([1, 1, 2]) for _ in range(STEPS)]
        self._declined = {step for step in range(STEPS) if asks and step % 6 == 5}
        self._approved = set() if asks else set(range(STEPS))
        self._outputs = []
        self._folder = folder
        (folder / "appended").write_text("")
        (folder / "patched").write_text("end\n")

    def respond(self, request):
        self._outputs = request.outputs
        self.done = sum(isinstance(each, ToolCall) for each in request.history)
        if self.done == STEPS:
            return say("All done.")
        steps = range(self.done, min(self.done + self._together[self.done], STEPS))
        return [say("On ", "with ", "it."), *map(self._call, steps)]

    def answer(self, client, message):
        """Answer a message if it asks for an approval."""
        if not message.get("method", "").endswith("/requestApproval"):
            return
        if "command" in (params := message["params"]):
            shown = params["command"]
        else:
            shown = next(
                item["changes"][0]["diff"].partition("\n+")[2]
                for item in _items_in(client.messages)
                if item["id"] == params["itemId"]
            )
        if (step := int(_STEP.search(shown)[1])) not in self._declined:
            self._approved.add(step)
        assert set(self.effects()) <= self._approved
        assert step not in self.effects(), "it is asked about after it has run"
        client.answer(message, decision="decline" if step in self._declined else "accept")

    def effects(self):
        lines = "".join((self._folder / name).read_text() for name in ("appended", "patched"))
        return [int(step) for step in _STEP.findall(lines)]

    def check(self, turn):
        """What must hold at the end. Returns how many outcomes the model was told are unknown."""
        assert turn["status"] == "completed", turn
        effects = self.effects()
        assert len(effects) == len(set(effects))
        assert set(effects) <= self._approved
        assert len(self._outputs) == STEPS
        unknown = [step for step, it in enumerate(self._outputs) if "outcome is unknown" in it]
        assert {*effects, *unknown} == set(range(STEPS)) - self._declined, self._outputs
        actions = [item for item in turn["items"] if "status" in item]
        assert len({item["id"] for item in actions}) == len(actions) == STEPS
        assert "inProgress" not in str(actions)
        return len(unknown)

    def _call(self, step):
        if not self.is_patch[step]:
            return call("exec_command", cmd=f"echo step-{step} >> appended")
        change = f"*** Update File: patched\n@@\n+step-{step}\n end\n"
        return call("apply_patch", input=f"*** Begin Patch\n{change}*** End Patch")


def _items_in(messages):
    for message in reversed(messages):
        if message.get("method") == "item/started":
            yield message["params"]["item"]
        for turn in message.get("result", {}).get("thread", {}).get("turns", []):
            yield from turn["items"]
