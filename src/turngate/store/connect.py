"""Opens one connection to PostgreSQL, giving libpq's parameters the meaning that they have in psql.

asyncpg knows only some of them, and would send the others to the server as settings.
"""

import asyncio
import os
import ssl
from urllib.parse import urlencode

import asyncpg

from turngate.store.records import StoreError
from turngate.store.url import DatabaseUrl

CONNECT_SECONDS = 5
STATEMENT_SECONDS = 30

_NO_EFFECT = (
    # Reading the URL has dealt with these.
    *("host", "hostaddr", "port", "password", "service", "servicefile"),
    # A node names its own sessions and speaks UTF-8. Its time limits find dead connections.
    *("application_name", "fallback_application_name", "client_encoding", "tcp_user_timeout"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    # A connection is as good without these.
    *("sslcompression", "sslsni", "sslkeylogfile", "gssdelegation", "load_balance_hosts"),
    *("min_protocol_version", "max_protocol_version"),
    *("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"),
)
_ONLY_WITH = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("disable", "allow"),
    "replication": ("false", "off", "no", "0"),
    **dict.fromkeys(("require_auth", "requirepeer", "sslcrldir"), ()),
}
"""The values of these that demand nothing. Others ask for a safeguard that asyncpg lacks."""
_UNREACHABLE = OSError, asyncpg.CannotConnectNowError, asyncpg.TargetServerAttributeNotMatched
# Not sent with the login, where PgBouncer refuses all but a few settings.
_SESSION = f"""
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '{STATEMENT_SECONDS}s'"""


async def connect(url: DatabaseUrl, session_name: str) -> asyncpg.Connection:
    """Connects to the first of the URL's servers that answers in time and is of the wanted kind."""
    for server in url.servers[:-1]:
        try:
            return await _connect_to(url, server, session_name)
        except _UNREACHABLE:
            continue
    return await _connect_to(url, url.servers[-1], session_name)


async def _connect_to(
    url: DatabaseUrl, server: tuple[str, str, int], session_name: str
) -> asyncpg.Connection:
    host, address, port = server
    parameters = _for_asyncpg(url.parameters, address or host)
    seconds = _seconds(parameters.pop("connect_timeout", "0"))
    if address and not (host and parameters.get("sslmode") == "verify-full"):
        host = address  # asyncpg checks the certificate against whatever it connects to
    context = None
    if parameters.get("sslrootcert") == "system":
        context = await asyncio.to_thread(_trusting_the_system, parameters)
    async with asyncio.timeout(seconds):
        connection: asyncpg.Connection = await asyncpg.connect(
            f"postgresql://?{urlencode(parameters)}",
            host=host or None,
            port=port,
            password=url.password,
            ssl=context,
            timeout=seconds,
            command_timeout=STATEMENT_SECONDS,
            server_settings={"application_name": session_name},
        )
        try:
            await connection.execute(_SESSION)
        except BaseException:
            connection.terminate()
            raise
    return connection


def _for_asyncpg(given: dict[str, str], host: str) -> dict[str, str]:
    parameters = {name: value for name, value in given.items() if name not in _NO_EFFECT}
    if host.startswith("/"):  # a unix socket has no encryption
        parameters = {
            name: value
            for name, value in parameters.items()
            if not name.startswith("ssl") and name != "gssencmode"
        }
    elif host:
        parameters.pop("requirepeer", None)
        if parameters.get("channel_binding") == "require":
            # Its purpose is to prove who the server is. Here the certificate has to do that.
            del parameters["channel_binding"]
            parameters.setdefault("sslrootcert", "system")
            parameters["sslmode"] = "verify-full"
    for name, harmless in _ONLY_WITH.items():
        value = parameters.pop(name, None)
        if value and value.lower() not in harmless:
            raise StoreError(f"turngate cannot honour {name}={value}; connect without it")
    optional_files = ["sslcert", "sslcrl"]
    if parameters.get("sslrootcert") != "system" and "verify" not in parameters.get("sslmode", ""):
        optional_files.append("sslrootcert")
    for name in optional_files:
        if name in parameters and not os.path.exists(parameters[name]):
            del parameters[name]
    return parameters


def _seconds(connect_timeout: str) -> int:
    """The time allowed for one server. Where psql would wait for ever, a node has a limit."""
    try:
        seconds = int(connect_timeout)
    except ValueError:
        raise StoreError("connect_timeout must be a whole number of seconds") from None
    return max(seconds, 2) if seconds > 0 else CONNECT_SECONDS


def _trusting_the_system(parameters: dict[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["postgresql"])
    if "sslcert" in parameters:
        password = parameters.get("sslpassword", "")
        context.load_cert_chain(parameters["sslcert"], parameters.get("sslkey"), password)
    return context
