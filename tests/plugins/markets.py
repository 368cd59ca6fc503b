"""Marketplaces on disk."""

import json
import subprocess

from tests.support.programs import require

MANIFEST = ".claude-plugin/marketplace.json"


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def skill(name, description="Does it."):
    return f"---\nname: {name}\ndescription: {description}\n---\nSteps of {name}.\n"


def market(folder, *more, name="shop", version="1.0.0"):
    """With the plugin `kit`, and `more` entries."""
    hook = {"type": "command", "command": "sh '${CLAUDE_PLUGIN_ROOT}/hint.sh'"}
    files = {
        MANIFEST: {"name": name, "plugins": [{"name": "kit", "source": "./kit"}, *more]},
        "kit/.claude-plugin/plugin.json": {"name": "kit", "version": version, "description": "Kit"},
        "kit/skills/fold/SKILL.md": skill("fold", f"Folds {version}."),
        "kit/hooks/hooks.json": {"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}},
        "kit/hint.sh": 'test -d "$PLUGIN_DATA" && echo a hint from the kit',
    }
    return write(folder, files)


def commit(folder):
    """Returns the repository's URL."""
    git = [require("git"), "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for words in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-qm", "change"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    return folder.as_uri()


async def install(client, root, name="kit"):
    await client.call("plugin/install", marketplacePath=f"{root}/{MANIFEST}", pluginName=name)


async def refusal(client, root, name="kit"):
    params = {"marketplacePath": f"{root}/{MANIFEST}", "pluginName": name}
    return (await client.error("plugin/install", **params))["message"]


async def plugin_skills(client):
    skills = (await client.call("skills/list"))["data"][0]["skills"]
    return {each["name"]: each["description"] for each in skills if each.get("pluginId")}
