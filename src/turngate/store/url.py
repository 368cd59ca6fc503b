"""A PostgreSQL URL as libpq reads it, and the ways in which its password could get out."""

import configparser
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

_SOCKET_FOLDERS = ("/run/postgresql", "/tmp")
_MALFORMED = "the store's URL is malformed: percent-encode any @ / % & = [ ] in its parts"
_PARTS = re.compile(
    r"((?P<user>[^:@/]*)(:(?P<password>[^@/]*))?@)?"
    r"(?P<hosts>[^@/?]*)(/(?P<dbname>[^@?]*))?(\?(?P<query>.*))?",
    re.DOTALL,
)
_HOST = re.compile(r"(\[(?P<ipv6>[^]]+)]|(?P<name>[^][:]*))(:(?P<port>[0-9]{0,5}))?")
_MAY_HOLD_AN_AT = re.compile(r"user|dbname|options|(ssl)?password|(fallback_)?application_name")
_VARIABLES = {
    "dbname": "PGDATABASE",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "channel_binding": "PGCHANNELBINDING",
    "require_auth": "PGREQUIREAUTH",
    **{
        name: f"PG{name.upper()}"
        for name in (
            *("host", "hostaddr", "port", "user", "password", "passfile", "options"),
            *("sslmode", "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslcrldir", "sslcertmode"),
            *("service", "servicefile", "gssencmode", "requirepeer"),
        )
    },
}


class DatabaseUrl:
    """Where the database is and how to log in, from a URL, its service and the PG variables.

    Its errors quote nothing of the URL: in a malformed one any part may be a piece of the password.
    """

    def __init__(self, url: str, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._home = Path(environ.get("HOME") or Path.home())
        given = parse_url(url)
        defaults = {name: environ[key] for name, key in _VARIABLES.items() if key in environ}
        merged = defaults | self._service(defaults | given) | given
        self.parameters = {name: value for name, value in merged.items() if value}
        """The parameters that are set, by libpq's names for them."""
        self.holds_password = bool(given.get("password"))
        self.password = self.parameters.get("password")
        self.servers = _servers(self.parameters)
        """The host name, address and port of each server to try. The first two may be empty."""
        hosts = ",".join(f"{host or address}:{port}" for host, address, port in self.servers)
        self.shown = f"postgresql://{hosts}/{self.parameters.get('dbname', '')}"

    def without_password(self) -> dict[str, str]:
        """The environment for all else that the server runs."""

        def tells(value: str) -> bool:
            forms = f":{self.password}@", f"password={self.password}"
            return value == self.password or any(form in unquote(value) for form in forms)

        return {
            name: value
            for name, value in self._environ.items()
            if name != "PGPASSWORD" and not (self.password and tells(value))
        }

    def private_paths(self) -> list[Path]:
        """The files and sockets with which a command could get into the database."""
        usual = [self._home / name for name in (".pgpass", ".postgresql", ".pg_service.conf")]
        named = filter(None, map(self.parameters.get, ("passfile", "sslkey", "servicefile")))
        sockets = [
            Path(folder, f".s.PGSQL.{port}")
            for host, _, port in self.servers
            for folder in (*_SOCKET_FOLDERS, host)
            if folder.startswith("/")
        ]
        return [path for path in (*usual, *map(Path, named), *sockets) if path.exists()]

    def _service(self, parameters: dict[str, str]) -> dict[str, str]:
        name = parameters.get("service")
        if not name:
            return {}
        own = Path(parameters.get("servicefile") or self._home / ".pg_service.conf")
        system = self._environ.get("PGSYSCONFDIR", "/etc/postgresql-common")
        for path in (own, Path(system, "pg_service.conf")):
            services = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
            try:
                services.read(path, "utf-8-sig")
            except (configparser.Error, UnicodeError):
                raise ValueError(f"{path} is malformed: it takes [name] and key=value") from None
            if name in services:
                return dict(services[name])
        raise ValueError(f"the store's service is not defined in {own}")


def parse_url(url: str) -> dict[str, str]:
    """The parameters that a URL sets. Unlike in a web address, `+` and `#` mean themselves."""
    scheme, _, rest = url.partition("://")
    if scheme not in ("postgresql", "postgres"):
        raise ValueError("the store must be a folder, or a URL that starts with postgresql://")
    parts = _PARTS.fullmatch(rest)
    if not parts or re.search("%(?![0-9a-fA-F]{2})|%00", rest):
        raise ValueError(_MALFORMED)
    names = []
    ports = []
    for text in parts["hosts"].split(","):
        host = _HOST.fullmatch(text)
        if not host:
            raise ValueError(_MALFORMED)
        names.append(host["ipv6"] or host["name"])
        ports.append(host["port"] or "")
    written = {name: parts[name] for name in ("user", "password", "dbname")}
    written |= {"host": ",".join(names), "port": ",".join(ports)}
    parameters = {name: unquote(value) for name, value in written.items() if value}
    for pair in filter(None, (parts["query"] or "").split("&")):
        name, equals, value = pair.partition("=")
        # A stray @ most likely ends a password, of which other parts would then show pieces.
        if not equals or "@" in name or ("@" in value and not _MAY_HOLD_AN_AT.fullmatch(name)):
            raise ValueError(_MALFORMED)
        match unquote(name), unquote(value):
            case ("ssl", "true") | ("requiressl", "1"):
                parameters["sslmode"] = "require"
            case "requiressl", _:
                parameters["sslmode"] = "prefer"
            case "database", value:
                parameters["dbname"] = value
            case name, value:
                parameters[name] = value
    return parameters


def _servers(parameters: dict[str, str]) -> list[tuple[str, str, int]]:
    hosts, addresses, ports = (
        parameters.get(name, "").split(",") for name in ("host", "hostaddr", "port")
    )
    count = max(len(hosts), len(addresses))
    lists = [each * count if len(each) == 1 else each for each in (hosts, addresses, ports)]
    try:
        servers = [
            (host, address, int(port or 5432)) for host, address, port in zip(*lists, strict=True)
        ]
    except ValueError:
        raise ValueError("the store's URL needs one port number, or one for each host") from None
    if not all(0 < port < 65536 for _, _, port in servers):
        raise ValueError("a port in the store's URL is not between 1 and 65535")
    return servers
