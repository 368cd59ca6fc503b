"""A PostgreSQL URL, and the ways in which its password could get out."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

_SOCKET_FOLDERS = ("/run/postgresql", "/tmp")


class DatabaseUrl:
    def __init__(self, url: str, environ: Mapping[str, str]) -> None:
        """Its errors quote nothing: in a malformed URL any part may be a piece of the password."""
        try:
            parts = urlsplit(url)
            self._options = dict(parse_qsl(parts.query, strict_parsing=bool(parts.query)))
            hosts = parts.netloc.rpartition("@")[2]
            ports = [urlsplit(f"//{host}").port for host in hosts.split(",")]
        except ValueError:
            parts = None
        if not parts or "#" in url or url.count("@") > ("@" in parts.netloc):
            raise ValueError("the store's URL is malformed: percent-encode any @ / ? # [ ] in it")
        if parts.scheme not in ("postgresql", "postgres"):
            raise ValueError("the store must be a folder, or a URL that starts with postgresql://")
        self.url, self._environ = url, environ
        self.shown = f"postgresql://{hosts}{parts.path}"
        own = unquote(parts.password or "") or self._options.get("password")
        self.holds_password = bool(own)
        self.password = own or environ.get("PGPASSWORD")
        self._host = unquote(hosts.partition(":")[0])
        self._port = ports[0] or self._option("port") or 5432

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
        """With any of these, a command could get into the database."""
        home = Path(self._environ.get("HOME") or Path.home())
        usual = [home / name for name in (".pgpass", ".postgresql", ".pg_service.conf")]
        named = filter(None, map(self._option, ("passfile", "sslkey", "servicefile")))
        folders = (*_SOCKET_FOLDERS, self._host or self._option("host") or "")
        sockets = [Path(it, f".s.PGSQL.{self._port}") for it in folders if it.startswith("/")]
        return [path for path in (*usual, *map(Path, named), *sockets) if path.exists()]

    def _option(self, name: str) -> str | None:
        return self._options.get(name) or self._environ.get(f"PG{name.upper()}")
