import os
import shutil
from pathlib import Path

from tests.support.repositories import make_repository
from turngate.skills import scan

SAMPLES = Path(__file__).parents[1] / "samples" / "skills"


async def test_files_as_people_save_them_load_and_a_broken_one_hides_none(listed, home):
    shutil.copytree(SAMPLES, home / "skills")
    skills, (error,) = await listed()
    about = {each["name"]: each["description"] for each in skills}
    assert (len(about.pop("sort-list")), len(about.pop("convert-units"))) == (74, 687)
    assert about == {
        "count-words": "Count words — per section (§1\u2013§3), then in total.",
        "name-files": "Choose names for new files in notes/ and ../drafts, using lower case,"
        " hyphens and a date at the front.",
        "pack-bag": "Write a packing list for a short trip: clothes first, then everything else.",
    }
    assert error["path"] == str(home / "skills" / "crlf-junk-first-line" / "SKILL.md")
    assert "line 1 is not `---`" in error["message"]


async def test_every_root_is_listed_by_scope_then_name(
    client, listed, home, workspace, write_skill
):
    make_repository(workspace)
    for folder in (
        workspace / ".agents/skills/b",
        workspace / "sub/.codex/skills/group/a",
        workspace / "beside/.agents/skills/unseen",
        home.parent / ".agents/skills/a",
        home / "skills/c",
        home / "skills/.hidden/unseen",
        home / "skills/.system/a",
        home / "extra/d",
    ):
        write_skill(folder)
    await client.call("skills/extraRoots/set", extraRoots=[str(home / "extra")])
    skills, errors = await listed(cwds=["sub"])
    order = "repo:a repo:b user:a user:c user:d system:a"
    assert (" ".join(f"{each['scope']}:{each['name']}" for each in skills), errors) == (order, [])
    assert client.seen("skills/changed") == [{}]
    (home / "config.toml").write_text("skills.bundled.enabled = false")
    assert "system" not in {each["scope"] for each in (await listed())[0]}


async def test_each_unusable_file_gives_one_error(listed, home, write_skill):
    root = home / "skills"
    write_skill(root / "fine").rename(root / "fine" / "skill.md")
    write_skill(root / "empty", description="")
    write_skill(root / "huge", body="x" * (1 << 20))
    write_skill(root / "list", description="[a]")
    (root / "pipe").mkdir()
    os.mkfifo(root / "pipe" / "SKILL.md")
    skills, errors = await listed()
    assert [each["name"] for each in skills] == ["fine"]
    causes = ["no `description`", "larger than", "must be text", "not a regular file"]
    assert all(cause in each["message"] for cause, each in zip(causes, errors, strict=True))


async def test_links_load_while_a_loop_and_a_huge_tree_stay_cheap(
    app, listed, register, checked, home, tmp_path, write_skill, monkeypatch
):
    monkeypatch.setattr(scan, "MAX_DIRECTORIES", 50)
    for number in range(400):
        (tmp_path / "huge" / str(number % 20) / str(number)).mkdir(parents=True)
    deep = write_skill((root := home / "skills") / "x" / "y" / "z" / "deep")
    linked = write_skill(tmp_path / "real")
    for name, target in {"a": tmp_path / "huge", "b": root, "c": "c", "d": linked.parent}.items():
        (root / name).symlink_to(target)
    found, (error,) = await listed()
    assert [each["path"] for each in found] == [str(linked), str(deep)]
    assert "only 50 directories" in error["message"]
    await register()
    await checked(lambda: len(app._services.watcher.paths) >= 3)
    assert app._services.watcher.paths == [str(root), str(root / "d/SKILL.md"), str(deep)]


async def test_the_file_beside_a_skill_adds_to_its_listing(listed, home, write_skill):
    folder = write_skill(home / "skills" / "a").parent
    (folder / "agents").mkdir()
    (folder / "agents" / "openai.yaml").write_text(
        "interface:\n  display_name: A\n  icon_small: ./assets/a.png\n  icon_large: ../b.png\n"
        "dependencies:\n  tools:\n    - {type: mcp, value: docs}\n"
    )
    (skill,), _ = await listed()
    shown = {key: value for key, value in skill["interface"].items() if value}
    assert shown == {"displayName": "A", "iconSmall": str(folder / "assets" / "a.png")}
    assert skill["dependencies"] == {"tools": [{"type": "mcp", "value": "docs"}]}
    (folder / "agents" / "openai.yaml").write_text("policy: 3")
    (skill,), (error,) = await listed()
    assert error["path"].endswith("openai.yaml")


async def test_a_listing_is_never_stale(listed, home, write_skill):
    assert await listed() == ([], [])
    for digit in "0123456789":
        write_skill(home / "skills" / "a", description=digit)
        assert (await listed())[0][0]["description"] == digit
    shutil.rmtree(home / "skills" / "a")
    assert await listed() == ([], [])


async def test_a_skill_is_turned_off_and_on_by_name_or_path(client, listed, home, write_skill):
    path = str(write_skill(home / "skills" / "a"))
    (config := home / "config.toml").write_text(before := '# mine\nmodel = "m"\n')
    for selector, enabled in [
        ({"name": "a"}, False),
        ({"name": "a"}, True),
        ({"path": path}, False),
        ({"name": "a"}, True),
        ({"path": path}, False),
        ({"path": path}, True),
    ]:
        reply = await client.call("skills/config/write", **selector, enabled=enabled)
        assert reply["effectiveEnabled"] == (await listed())[0][0]["enabled"] == enabled
    assert config.read_text().startswith(before)
    assert "false" not in config.read_text()
    assert (await client.error("skills/config/write", enabled=True))["code"] == -32602


async def test_one_folders_broken_configuration_hides_no_other_folder(
    client, home, workspace, tmp_path, write_skill
):
    write_skill(home / "skills" / "a")
    (broken := tmp_path / "project" / ".codex").mkdir(parents=True)
    (broken / "config.toml").write_text("model = [")
    (home / "config.toml").write_text(f'projects."{broken.parent}".trust_level = "trusted"')
    bad, good = (await client.call("skills/list", cwds=[str(broken.parent), str(workspace)]))[
        "data"
    ]
    assert ([each["name"] for each in good["skills"]], bad["skills"]) == (["a"], [])
    assert f"{broken}/config.toml:1" in bad["errors"][0]["message"]
