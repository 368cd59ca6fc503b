"""Where programs keep credentials. These stay hidden even in a folder that is visible.

A path that starts with `$NAME` lies in the folder that the variable names, and also in the folder
that `DEFAULTS` gives for it. The last name of a path may be a pattern.
"""

# ruff: noqa: SIM905

import functools
import os
import re

from turngate.regex import lazy_regex

DEFAULTS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
    "BUNDLE_USER_HOME": ".bundle",
    "CARGO_HOME": ".cargo",
    "CLAUDE_CONFIG_DIR": ".claude",
    "CODEX_HOME": ".codex",
    "COMPOSER_HOME": ".composer",
    "GOPATH": "go",
    "GRADLE_USER_HOME": ".gradle",
    "HF_HOME": ".cache/huggingface",
    "PULUMI_HOME": ".pulumi",
    "ZDOTDIR": "",
}
"""Variables that move a folder which is searched for credentials, and its place in the home."""

APP_DATA = ("snap", "Library", "AppData")
"""Folders of the home that have no dot, though programs keep their logins in them."""

_IN_HOME = """
    .ssh .gnupg .pki .password-store .gnome2/keyrings .kde/share/apps/kwallet .Xauthority
    .aws .azure .oci .aliyun .ibmcloud .bluemix .gsutil .boto .s3cfg .mc .fly .railway .vercel
    .netlify .wrangler .doppler .kaggle .databrickscfg .snowflake .snowsql .dbt .modal.toml
    .kube .minikube .docker .dockercfg .talos .chef .step .op .vault-token .subversion/auth
    .git-credentials .git-credential-cache .gcm .netrc _netrc .authinfo .pgpass .mylogin.cnf
    .m2/settings-security.xml .hex/hex.config .sbt/*.* .ivy2/.credentials
    .claude.json .claude.json.* .gemini/oauth_creds.json .gemini/google_accounts.json .gemini/tmp
    .qwen/oauth_creds.json .copilot .cursor/chats .local/share/opencode .msmtprc .fetchmailrc
    .mozilla .thunderbird .librewolf .waterfox .zen .floorp .var/app
    .electrum .ethereum/keystore
    .viminfo .lesshst .zhistory .histfile .zsh_sessions .bash_sessions
    .ipython/profile_default/history.sqlite
"""
_IN_CONFIG = """
    gcloud gh hub glab-cli doctl hcloud rclone heroku netlify vercel .wrangler configstore op sops
    age stripe scw linode-cli exoscale openstack argocd helm/registry helm/repositories.yaml
    github-copilot cursor/auth.json Bitwarden* 1Password keepassxc gopass Signal Slack discord
    google-chrome* chromium BraveSoftware microsoft-edge* vivaldi* opera* mozilla
    Code/User/globalStorage Cursor/User/globalStorage Windsurf/User/globalStorage solana
"""
_IN_DATA = """
    keyrings kwalletd python_keyring password-store gopass gnupg pki atuin mcfly opencode
    com.vercel.cli uv/credentials jupyter/runtime qutebrowser epiphany
"""
_ELSEWHERE = """
    $XDG_CACHE_HOME/git/credential $XDG_CACHE_HOME/huggingface/token $XDG_STATE_HOME/nvim/shada
    $CLAUDE_CONFIG_DIR/.claude.json* $CLAUDE_CONFIG_DIR/backups $CLAUDE_CONFIG_DIR/projects
    $CLAUDE_CONFIG_DIR/shell-snapshots $CLAUDE_CONFIG_DIR/ide
    $CODEX_HOME/turngate $CODEX_HOME/shell_snapshots $CODEX_HOME/log $CODEX_HOME/*.sqlite*
    $CODEX_HOME/sessions $CODEX_HOME/archived_sessions
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh/*_key /etc/ssl/private
    /etc/kubernetes /etc/rancher $GRADLE_USER_HOME/init.* $GRADLE_USER_HOME/daemon
"""
STORES = [
    *(f"$HOME/{name}" for name in (*_IN_HOME.split(), *APP_DATA)),
    *(f"$XDG_CONFIG_HOME/{name}" for name in _IN_CONFIG.split()),
    *(f"$XDG_DATA_HOME/{name}" for name in _IN_DATA.split()),
    *_ELSEWHERE.split(),
    f"/tmp/krb5cc_{os.getuid()}",
]
"""Files and folders that are hidden whole."""

STORE_VARIABLES = """
    ANSIBLE_VAULT_PASSWORD_FILE AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE AZURE_CONFIG_DIR
    BOTO_CONFIG CLOUDSDK_CONFIG DATABRICKS_CONFIG_FILE DOCKER_CERT_PATH DOCKER_CONFIG GH_CONFIG_DIR
    GLAB_CONFIG_DIR GNUPGHOME HELM_REGISTRY_CONFIG HELM_REPOSITORY_CONFIG HISTFILE KAGGLE_CONFIG_DIR
    KRB5CCNAME KUBECONFIG LESSHISTFILE MYSQL_HISTFILE NETRC NODE_REPL_HISTORY OCI_CLI_CONFIG_FILE
    PASSWORD_STORE_DIR PGPASSFILE PSQL_HISTORY PYTHON_HISTORY RCLONE_CONFIG REDISCLI_HISTFILE
    SQLITE_HISTORY SSH_AUTH_SOCK TALOSCONFIG XAUTHORITY XDG_RUNTIME_DIR
""".split()
"""Variables that name a store, or several with `:` between them."""

_LOGIN_FILES = frozenset(
    """
    .npmrc .yarnrc .yarnrc.yml .pypirc pip.conf .netrc .git-credentials settings.local.json
    .mcp.json mcp.json mcp_config.json .envrc .dev.vars .flaskenv env.list
    .bashrc .bash_profile .bash_login .bash_aliases .profile .zshrc .zshenv .zprofile .zlogin
    bashrc bash_profile zshrc zshenv zprofile config.fish netrc npmrc pypirc .gitconfig gitconfig
    """.split()
)
_VARIABLES_FILE = lazy_regex(r"^\.(?:env|envrc|dev\.vars)[ ._-]|\.(?:env|tfvars|tfvars\.json)$")
_COPY_WORD = (
    r"[ ._-]{1,3}(?:back(?:up)?|bak|bkp?|old|orig(?:inal)?|saved?|copy|prev|new|te?mp|sw[op])"
    r"[\d_-]*| ?\(\d+\)| \d+"
)
_COPY_MARKS = lazy_regex(
    rf"^(?:#|\.(?=\.)|copy of )|(?:{_COPY_WORD}|[#~]|[._-]~?\d++(?:t\d++z?)?){{1,8}}+$"
)
"""What editors, browsers and people add to the name of a file's copy: a word, number or date."""
_COPY_MARKS_IN_STEM = lazy_regex(rf"(?:{_COPY_WORD}){{1,8}}+(?=\.[a-z]\w*$)")
_TEMPLATES = frozenset("example sample template tmpl tpl j2 dist defaults schema".split())


def is_login_file(name: str) -> bool:
    """Whether a project's file of this name holds the user's logins, and not the project's data."""
    name = original_name(name)
    return not is_template(name) if _VARIABLES_FILE.search(name) else name in _LOGIN_FILES


@functools.lru_cache(1024)
def original_name(name: str) -> str:
    """A file's name in lower case and without the marks of a copy. A copy is judged by this."""
    return _COPY_MARKS_IN_STEM.sub("", _COPY_MARKS.sub("", name.lower()))


def is_template(name: str) -> bool:
    """Whether a file's name says that it shows the form of another, without the real values."""
    return not _TEMPLATES.isdisjoint(re.split(r"\.|(?<=\.env)[_-]", name))
