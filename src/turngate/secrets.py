"""Says what looks like a secret, and takes secrets out of files of settings."""

import re
from collections import Counter
from collections.abc import Iterator

from turngate.regex import lazy_regex

RANDOM_PART = lazy_regex(r"(?<![^\W_])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z\d]{8}")
"""Eight or more letters and digits, mixed, as nearly every token has and hardly any word."""
_WORD = lazy_regex(r"""[^\s"'=:,;@<>\\]+""")

_SECRET_NAME = lazy_regex(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|WEBHOOK|CONN(?:ECTION)?_?STR|MNEMONIC|PRIVATE_?KEY"
    r"|(?:KEY|TOKEN|(?<!BY)(?<!COM)PASS|AUTH|AUTHORIZATION|BEARER|COOKIE|CRED|DSN|JWT)S?(?![A-Z])"
    r"|(?<![A-Z])(?:PAT|PW|PSK|SALT|SAS)(?![A-Z])|(?<!^OLD)(?<=.)PWD$|^PRIVATE$"
    r"|_HEADERS$|KUBE_?CONFIG_?(?:DATA|B|CONTENT)|_(?:B64|BASE64)$|^_*(?:DIRENV|MISE)_DIFF$"
    r"|^(?:BW|OP)_SESSION|^BUNDLE_(?!BUILD__|GEM__|LOCAL__|MIRROR__)\w+__"
)
_HARMLESS_NAME = lazy_regex(
    r"MAX_?\w*TOKENS|(?:BIND|HOT|PUBLIC_?)KEY|^SIGNINGKEY$|^GIT_CONFIG_KEY_\d+$"
    r"|(?:ALLOW|EXPOSE)\w*_HEADERS$|_ALGORITHM$"
    r"|_(?:EXPIR(?:Y|ES?|ATION)|TTL|TIMEOUT|LIFETIME)(?:_(?:IN|MS|SECONDS|MINUTES|HOURS|DAYS))?$"
)
_WORD_BREAK = lazy_regex(r"(?<=[a-z])(?=[A-Z])|-")
# As in `${A}text`, the shell's `${A:-default}` and Spring's `${A:default}`.
_REFERENCE_WITH_TEXT = r"\$\{(?:\w++\}\w|(?:\w++:?[-=]|[A-Z_\d]++:(?![-=?+]))[^$}])"
# A switch, a plain address on this machine, or a reference to a value that is kept elsewhere.
_HARMLESS_VALUE = lazy_regex(
    r"(?i:true|false|yes|no|on|off|null|[01]|)|https?://(?:localhost|127\.0\.0\.1)[:\d]*[/a-z]*"
    rf"|(?!{_REFERENCE_WITH_TEXT})\$[({{].*|\$[A-Z_]+|`.*"
)

_EVIDENT_FORMS = [
    # A URL's password, or a user name so long that it must be a token.
    r"""(?<=://)(?:[^\s/:@"']*+:(?!\d+/|\$\{)(?:(?!://)[^\s"',])+|[\w.~%-]{20,}+)@""",
    # A web address has a token for its user more often than a name with digits in it.
    rf"(?:(?<=https://)|(?<=http://))(?=[\w.~%+=-]*?{RANDOM_PART.pattern})[\w.~%+=-]++:?@",
    r"(?<![\w.-])[\w.-]++:[^\s@]{1,256}@(?=tcp\()",
    r"(?<=[?&]sig=)[\w%+/=-]+|(?<=hooks\.slack\.com/)[\w/]+",
    # A value that is all random letters and digits, whatever its name. A short one has no word.
    r"""(?:\A|(?<=^# )|(?<=\w=)|(?<=\w=["']))"""
    r"(?=[\w+/-]{0,99}?\d)(?=[\w+/-]{0,99}?[a-z])(?=[\w+/-]{0,99}?[A-Z])"
    r"(?=(?!/)[\w+/-]{0,99}?[A-Za-z0-9]{32}|(?!\w{0,30}?[a-z]{6})[A-Za-z0-9]{20,}+(?![\w+/-]))"
    r"""[\w+/-]++=*+(?=["']?\r?$)""",
    # A key as a part of a URL's path: after a word that announces one, or in a known service's.
    r"(?:(?<=/webhooks/)|(?<=/webhook/)|(?<=/webhookb2/)|(?<=/hooks/catch/))[\w@/-]{20,}+(?!\.)",
    r"(?:(?<=/v[1-9]/)|(?<=/t/)|(?<=/bot)|(?<=\.pro/))(?=[\w:-]{0,99}\d)[\w:-]{20,}+(?!\.)",
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|\Z)",
    r"(?<![\w/-])(?:gh[opsur]_|github_pat_|glpat-|sk-|[rs]k_live_|xox[a-z]-|pypi-|AIza|eyJ"
    r"|AGE-SECRET-KEY-)[\w.-]{20,}|\b(?:hf|npm)_[A-Za-z0-9]{30,}|\bA[KS]IA[A-Z0-9]{16}\b",
    r"^[ \t]*(?:-u|(?:--)?(?:proxy-)?user)[ \t=]++\S+:[^\r\n]*",  # curl's way
    # Passwords among the arguments of curl and sshpass.
    r"""(?<= -u )["']?[^\s:"']++:(?![$\d])[^\s"']+["']?|(?<=sshpass -p)[ ]?[^\s"']+""",
]
_QUOTED = r'''"""(?s:.*?)"""|"(?:[^"\\\n]|\\(?s:.))*+"|'[^'\n]*+'|\[[^][]*+\]|\{[^{}]*+\}'''
_REST_OF_LINE = (
    rf"""{_QUOTED}|"[^"]*+"|'[^']*+'|[|>][+-]?(?:\r?\n[ \t]+\S+(?=\r?$))+"""
    r"|<<-?(?P<end>\w++)\r?\n(?s:.*?)(?:^[ \t]*+(?P=end)\b|\Z)"  # Terraform's long text
    # YAML's list, or its value on a line of its own.
    r"""|(?<=\w:)(?:\r?\n(?:[ \t]*+-[ ]|[ \t]++)["']?[\w+/=.-]++["']?(?=\r?$))+"""
    r"|(?![{\[])(?:\\\r?\n|[^\r\n])*"
)
_ONE_WORD = rf"""{_QUOTED}|(?![{{\[])(?i:(?:basic|bearer|token) +)?[^\s"'&;,<]*"""
_XML_TEXT = r'<!\[CDATA\[.*?\]\]>|[^<"]*'
# Oracle's `user/password@db` has the form of `owner/repo@tag`, so the name must tell.
_ORACLE_USER = (
    r"(?<![A-Za-z])(?i:(?:ORA|DB|DATABASE|CONN|SQL|USERID|LOGON)\w{0,40}=|sqlplus )"
    r"""["']?\w++/(?=[^\s/@]++@)"""
)
# Each way to name a setting, with the form of the value that follows it.
_SETTING_FORMS = [
    (
        r"""^[ \t#;\ufeff-]*+(?:export[ ]+|set(?:env)?[ ]+(?:-\w+[ ]+)*)?["']?"""
        r"""(?:[^\s=]{0,200}[.:])?(?P<name>[\w-]++)["']?"""
        r"""(?:[ \t]*+[=:][ \t]*+|[ \t]++(?=\S+\r?$))""",
        _REST_OF_LINE,
    ),
    (
        r"(?<![\w-])(?<!<add )(?P<name>[\w-]++)"
        r"""(?:["']?[ \t]*=|["'][ \t]*:(?:\s++(?="))?|:[ ])[ \t]*""",
        _ONE_WORD,
    ),
    (r"""(?<![\w-])--(?P<name>[\w-]++)(?:["'],\s*| +(?!-))""", _ONE_WORD),
    (r"mysql\w{0,9} [^\n|;]{0,200}?(?<= )-p(?=\S)", _ONE_WORD),
    (r"\b(?:machine|login)[ \t]++\S++[ \t]++password[ \t]++", r'"[^"\n]*+"|\S*'),  # .netrc
    (_ORACLE_USER, r"[^@]+"),
    (r"""\bname: ["']?(?P<name>[\w-]++)["']?\r?\n[ \t]++value: """, _REST_OF_LINE),  # Kubernetes
    (r"<(?P<name>[\w-]++)>", _XML_TEXT),
    (r'(?:key="|name="|<name>)(?P<name>[\w-]++)(?:"\s+value="|</name>\s*<value>)', _XML_TEXT),
]
_EVIDENT_SECRETS = [lazy_regex(each, re.MULTILINE) for each in _EVIDENT_FORMS]
_SETTINGS = [[lazy_regex(each, re.MULTILINE) for each in pair] for pair in _SETTING_FORMS]
_ORACLE_LOGIN = lazy_regex(_ORACLE_USER)


def is_secret_name(name: str) -> bool:
    """Whether a variable or a setting of this name usually holds a secret."""
    words = _WORD_BREAK.sub("_", name).upper()
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def looks_secret(name: str, value: str) -> bool:
    """Whether a variable looks like a secret, by its name or by what its value holds."""
    if is_secret_name(name) and not _HARMLESS_VALUE.fullmatch(value):
        return True
    return scrub(value) != value or bool(_ORACLE_LOGIN.search(f"{name}={value}"))


def scrub(settings: str) -> str:
    """Empty each secret in the text of a settings file, and keep the rest as it is.

    It knows the forms of INI, TOML, YAML, JSON, XML and shell files, and leaves them valid.
    """
    for pattern in _EVIDENT_SECRETS:
        settings = pattern.sub("", settings)
    for name_pattern, value_pattern in _SETTINGS:
        settings = "".join(_without_values(settings, name_pattern, value_pattern))
    return settings


def removed_words(text: str, shown: str) -> frozenset[str]:
    """The words that a text has lost, as by `scrub`."""
    return frozenset(Counter(_WORD.findall(text)) - Counter(_WORD.findall(shown)))


def _without_values(
    text: str, name_pattern: re.Pattern[str], value_pattern: re.Pattern[str]
) -> Iterator[str]:
    """The pieces of `text` that are not the value of a setting with a secret's name."""
    position = 0
    for setting in name_pattern.finditer(text):
        name = setting.groupdict().get("name", "password")
        if setting.start() < position or not is_secret_name(name):
            continue
        value = value_pattern.match(text, setting.end())
        if value and not _HARMLESS_VALUE.fullmatch(value[0].strip("\"', \t\r\n")):
            yield text[position : value.start()]
            if value[0][0] + value[0][-1] in ('""', "''", "[]", "{}"):
                yield value[0][0] + value[0][-1]
            position = value.end()
    yield text[position:]
