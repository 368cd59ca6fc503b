import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.programs import CODEX, offline
from turngate.tools.commands import RulesError, RuleVerdict, add_allow_rule, load_rules

RULES = """\
# Comments and both kinds of argument.
prefix_rule(["git"])
prefix_rule(pattern=["ls"], decision="allow")
prefix_rule(
    pattern = ["git", ["push", "fetch"]],
    decision = "prompt",
    match = ["git push a", ["git", "fetch"]],
    not_match = ["git status"],
)
prefix_rule(pattern=["git", "push", "-f"], decision="forbidden", justification="Rebase instead.")
host_executable(name="ls", paths=["/bin/ls"])
network_rule(host="example.com", protocol="https", decision="allow")
"""


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    (folder / "a.rules").write_text(RULES, "utf-8-sig", newline="\r\n")
    (folder / "notes.txt").write_text("not a rule")
    return load_rules([folder / "missing", folder])


@pytest.mark.parametrize(
    ("script", "decision"),
    [
        ("git status | ls", "allow"),
        ("/bin/ls", "allow"),
        ("git commit -m 'git push -f'", "allow"),
        ("ls && git fetch", "prompt"),
        *[(script, None) for script in ("ls; make", "ls > f", "./git status", "echo git push -f")],
    ],
)
def test_allow_needs_every_command_allowed_and_the_strictest_match_wins(rules, script, decision):
    assert rules.judge(script) == (decision and RuleVerdict(decision))


@pytest.mark.parametrize(
    "script",
    [
        "git fetch; git 'pu'sh -f",
        "/usr/bin/git push -f",
        "A=1 2>&1 git push >log -f &",
        "if true; then git \\\n push -f; fi",
        'echo "it: $(git push -f)"',
        "echo `git push -f`",
        "cat <(git push -f)",
        "sudo -u me timeout 5 git push -f",
        "env A=1 bash -lc 'cd a && sh -c \"git push -f\"'",
        "# don't\ngit push -f # won't",
        "cat <<E\ndon't\nE\ngit push -f\necho 'a'",
    ],
)
def test_a_forbidden_command_is_found_inside_a_script(rules, script):
    assert rules.judge(script) == RuleVerdict("forbidden", "Rebase instead.")


@given(st.lists(st.sampled_from([*" \n'\"\\`;&|<>()#", "$(", "<<", "ls", "sh", "A="])))
def test_no_script_breaks_the_judge_or_hides_its_first_command(rules, pieces):
    assert rules.judge("git push -f\n" + "".join(pieces)).decision == "forbidden"


@pytest.mark.parametrize(
    "line",
    [
        'prefix_rule(["a"], decision="deny")',
        'prefix_rule(["a"], decison="forbidden")',
        'prefix_rule(["a"], decision="forbidden", decision="allow")',
        'prefix_rule("a")',
        "prefix_rule([])",
        'prefix_rule(["a", [1]])',
        'prefix_rule([str("a")])',
        'prefix_rule(["a"], match=["b"])',
        'prefix_rule(["a"], not_match=["a b"])',
        'for a in ["a"]: prefix_rule([a])',
        'network_rule(host="example.com", protocol="https", decision="deny")',
        "prefix_rule(",
    ],
)
def test_a_rule_that_is_not_understood_is_an_error_with_its_place(tmp_path, line):
    (tmp_path / "a.rules").write_text(f"\n{line}\n")
    with pytest.raises(RulesError, match=r"a\.rules:2: "):
        load_rules([tmp_path])


def test_any_added_rule_reads_back(tmp_path):
    @given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\1\x7f"))))
    def check(words):
        (tmp_path / "default.rules").write_text("# no final newline")
        add_allow_rule(tmp_path, ["tool", *words])
        assert load_rules([tmp_path]).judge(shlex.join(["tool", *words])) == RuleVerdict("allow")

    check()


def test_writers_side_by_side_lose_and_repeat_nothing(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: add_allow_rule(tmp_path / "rules", [str(n // 4)]), range(80)))
    patterns = [rule.pattern for rule in load_rules([tmp_path / "rules"]).rules]
    assert sorted(patterns) == sorted([[str(n)]] for n in range(20))


def test_the_reference_reads_the_rules_that_we_add(tmp_path, environ):
    add_allow_rule(tmp_path, words := ["tool", 'é😀 "\\\n\x1b'])
    command = offline(CODEX, "execpolicy", "check", "--rules", tmp_path / "default.rules", *words)
    checked = subprocess.run(command, env=environ, capture_output=True, check=True)
    assert json.loads(checked.stdout)["decision"] == "allow"
