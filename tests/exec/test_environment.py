import pytest

from turngate.config.settings import ShellEnvironmentPolicy
from turngate.exec.environment import command_environment, user_shell

ENVIRON = {"PATH": "/bin", "EDITOR": "vi", "gh_token": "t", "PROVIDER": "key"}


@pytest.mark.parametrize(
    ("policy", "names"),
    [
        ({}, "PATH EDITOR gh_token"),
        ({"ignore_default_excludes": False}, "PATH EDITOR"),
        ({"inherit": "core"}, "PATH"),
        ({"inherit": "none", "set": {"A": "b", "PROVIDER": "key"}}, "A"),
        ({"exclude": ["ed?tor", "GH_*"], "set": {"GH_HOST": "h"}}, "PATH GH_HOST"),
        ({"include_only": ["p*"], "set": {"A": "b"}}, "PATH"),
    ],
)
def test_the_policy_chooses_variables_but_never_a_provider_key(policy, names):
    env = command_environment(ENVIRON, ShellEnvironmentPolicy(**policy), {"PROVIDER"})
    assert list(env) == names.split()


def test_the_shell_is_the_users_if_it_exists_and_speaks_posix(tmp_path):
    for name in ("zsh", "fish"):
        (tmp_path / name).touch(0o755)
    assert user_shell({"SHELL": f"{tmp_path}/zsh"}) == f"{tmp_path}/zsh"
    for name in ("fish", "bash"):
        assert user_shell({"SHELL": f"{tmp_path}/{name}"}) in ("/bin/bash", "/bin/sh")
