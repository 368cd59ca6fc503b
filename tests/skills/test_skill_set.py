import pytest

from turngate.skills.skill_set import CATALOG_CHARACTERS


@pytest.fixture
def load(app, skills, workspace):
    async def loaded():
        return await skills.load(str(workspace), await app._services.config.load(str(workspace)))

    return loaded


async def test_the_model_is_not_told_of_hidden_or_disabled_skills(load, home, write_skill):
    assert (await load()).catalog_text() is None
    shown, hidden, _ = (write_skill(home / "skills" / name) for name in ("shown", "hidden", "off"))
    (hidden.parent / "agents").mkdir()
    (hidden.parent / "agents/openai.yaml").write_text("policy:\n  allow_implicit_invocation: false")
    (home / "config.toml").write_text('[[skills.config]]\nname = "off"\nenabled = false')
    found = await load()
    lines = [line for line in found.catalog_text().splitlines() if line.startswith("- ")]
    assert lines == [f"- shown: Does a thing. (file: {shown})"]
    assert [each.skill.name for each in await found.invoked(["$off $hidden"], [])] == ["hidden"]


async def test_descriptions_shrink_before_skills_are_left_out(load, home, write_skill):
    for total, all_fit in ((40, True), (300, False)):
        for number in range(total):
            write_skill(home / "skills" / str(number), description="word " * 200)
        text = (await load()).catalog_text()
        assert len(text) < CATALOG_CHARACTERS + 500
        assert (text.count("(file: ") == total) == all_fit == ("more do not fit" not in text)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Use $sort.", ["sort"]),
        ("($sort-list), $sort and $sort", ["sort-list", "sort"]),
        ("$sorted a$sort $HOME sort", []),
        ("$twin", []),
    ],
)
async def test_a_mention_calls_on_the_one_skill_of_that_name(load, home, write_skill, text, names):
    for folder in ("sort", "sort-list", "a/twin", "b/twin"):
        write_skill(home / "skills" / folder)
    assert [each.skill.name for each in await (await load()).invoked([text], [])] == names


async def test_an_item_picks_a_listed_skill_by_path_and_no_other_file(load, home, write_skill):
    write_skill(home / "skills/a/twin")
    picked, other = write_skill(home / "skills/b/twin", body="Mine."), write_skill(home / "other")
    items = [("twin", str(picked)), ("other", str(other))]
    (invocation,) = await (await load()).invoked(["$twin"], items)
    assert f"<path>{picked}</path>\n{picked.read_text()}" in invocation.text


async def test_a_file_that_has_stopped_being_a_skill_is_not_passed_on(load, home, write_skill):
    path, found = write_skill(home / "skills" / "a"), await load()
    path.write_text('{"key": "private"}')
    (invocation,) = await found.invoked(["$a"], [])
    assert "could not be read" in invocation.text
    assert "private" not in invocation.text
