"""`[mcp_servers.<name>]` in the requirements: the servers that an administrator allows."""

import re

from msgspec import Struct

from turngate.config.mcp import McpEndpoint


class _Matcher(Struct, frozen=True, tag_field="match", forbid_unknown_fields=True):
    """A test of a URL or an argument. Its `match` key picks the subclass."""


class _Exact(_Matcher, frozen=True, tag="exact"):
    """Matches only the text in `value`."""

    value: str

    def matches(self, text: str) -> bool:
        return text == self.value


class _Prefix(_Matcher, frozen=True, tag="prefix"):
    """Matches any text that starts with `value`."""

    value: str

    def matches(self, text: str) -> bool:
        return text.startswith(self.value)


class _Regex(_Matcher, frozen=True, tag="regex"):
    """Matches a text that fits `expression` from start to end."""

    expression: str

    def __post_init__(self) -> None:
        try:
            re.compile(self.expression)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None

    def matches(self, text: str) -> bool:
        return bool(re.fullmatch(self.expression, text, re.ASCII))


class _Invocation(Struct, frozen=True, forbid_unknown_fields=True):
    """An allowed program, with a test for each of its arguments."""

    executable: str
    args: list[_Exact | _Prefix | _Regex]


class _Identity(Struct, frozen=True, forbid_unknown_fields=True):
    """The command or the URL that an allowed server must have."""

    command: str | _Invocation | None = None
    url: str | _Exact | _Prefix | _Regex | None = None


class AllowedMcpServer(Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of `[mcp_servers]` in the requirements, which a user's server must match."""

    identity: _Identity

    def matches(self, server: McpEndpoint) -> bool:
        command = self.identity.command
        url = self.identity.url
        if server.url:
            return url.matches(server.url) if isinstance(url, _Matcher) else url == server.url
        if not isinstance(command, _Invocation):
            return command == server.command
        if command.executable != server.command or len(command.args) != len(server.args):
            return False
        pairs = zip(command.args, server.args, strict=True)
        return all(matcher.matches(given) for matcher, given in pairs)
