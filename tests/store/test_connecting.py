"""A URL means to a node what it means to psql."""

import ctypes
import ctypes.util
import socket
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.programs import require
from turngate.store.connect import connect
from turngate.store.records import Field, StoreError
from turngate.store.url import DatabaseUrl, parse_url


class LibpqOption(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_char_p) for name in ("name", "variable", "default", "value", "a", "b")),
        ("size", ctypes.c_int),
    ]


@pytest.fixture(scope="module")
def read_by_libpq():
    require("psql")
    libpq = ctypes.CDLL(ctypes.util.find_library("pq"))
    libpq.PQconninfoParse.restype = ctypes.POINTER(LibpqOption)

    def read(url):
        options, found = libpq.PQconninfoParse(url.encode(), None), {}
        for option in options if options else ():
            if not option.name:
                return found
            if option.value:
                found[option.name.decode()] = option.value.decode()
        return None

    return read


WORD = st.lists(st.sampled_from([*"aé+# ;!$", "%40", "%2F", "%3d"]), max_size=3).map("".join)
LOGIN = st.just("") | st.builds("{}:{}{}@".format, WORD, WORD, st.text("?:&=[", max_size=2))
HOST = st.builds(
    str.__add__,
    st.sampled_from(["", "db", "[::1]", "%2Ftmp"]),
    st.sampled_from(["", ":", ":5433"]),
)
PAIR = st.builds("{}={}".format, st.sampled_from(["host", "user", "dbname", "options"]), WORD)
PAIRS = st.lists(PAIR | st.sampled_from(["ssl=true", "requiressl=1", "user=me@db"]), max_size=3)


@settings(max_examples=200)
@given(LOGIN, st.lists(HOST, max_size=2), WORD, PAIRS)
def test_a_url_is_read_as_libpq_reads_it(read_by_libpq, login, hosts, name, pairs):
    url = f"postgres://{login}{','.join(hosts)}/{name}?{'&'.join(pairs)}"
    assert {name: value for name, value in parse_url(url).items() if value} == read_by_libpq(url)


async def ask(url, sql="SELECT current_database()", **environ):
    connection = await connect(DatabaseUrl(url, environ), "test")
    try:
        return await connection.fetchval(sql)
    finally:
        await connection.close()


async def test_what_psql_connects_with_connects(postgres, database, tmp_path):
    login, port, name = f"turngate:{postgres.password}", postgres.port, database.name
    (tmp_path / ".pg_service.conf").write_text(
        f"[ours]\nhost=127.0.0.1\nport={port}\nuser=turngate\ndbname={name}\nconnect_timeout=9\n"
    )
    queries = [
        "connect_timeout=10&channel_binding=prefer&gssencmode=disable&",
        "connect_timeout=0&client_encoding=auto&application_name=x&fallback_application_name=y",
        "keepalives=1&keepalives_idle=9&keepalives_interval=9&keepalives_count=9&tcp_user_timeout=0",
        "sslcompression=0&sslsni=1&requiressl=0&sslmode=prefer&sslrootcert=/none&sslcert=/none",
        "replication=false&requirepeer=nobody&target_session_attrs=read-write&options=",
    ]
    urls = [
        *(f"{database.url}?{query}" for query in queries),
        f"postgres://{login}@127.0.0.1:{port}/other?dbname={name}",
        f"postgresql://{login}@127.0.0.1/{name}?port={port}",
        f"postgresql://{login}@no-such-host.invalid:{port}/{name}?hostaddr=127.0.0.1",
        f"postgresql://{login}@%2Fno%2Fsocket,127.0.0.1:{port}/{name}",
        "postgresql://?service=ours",
    ]
    environ = {"HOME": str(tmp_path), "PGPASSWORD": postgres.password}
    psql = require("psql"), "-XAtc", "SELECT current_database()"
    for url in urls:
        theirs = subprocess.run([*psql, url], env=environ, capture_output=True, text=True)
        assert (await ask(url, **environ), theirs.stderr) == (theirs.stdout.strip(), ""), url
    assert await ask("postgresql://", PGSERVICE="ours", **environ) == name
    assert await ask(f"{database.url}?options=-c%20search_path%3Da+b", "SHOW search_path") == "a+b"
    assert await ask(f"{database.url}?search_path=c", "SHOW search_path") == "c"


async def test_a_host_that_never_answers_is_passed_over(postgres, database):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = database.url.replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        assert await ask(f"{url}?connect_timeout=2") == database.name


@pytest.mark.parametrize(
    "demand", ["gssencmode=require", "require_auth=md5", "sslcrldir=/a", "sslcertmode=require"]
)
async def test_a_safeguard_that_cannot_be_kept_is_named_and_not_skipped(postgres, demand):
    with pytest.raises(StoreError, match=f"cannot honour {demand}"):
        await ask(f"{postgres.url('postgres')}?{demand}")


async def test_nodes_work_through_pgbouncer(postgres, database, open_store, record):
    with postgres.behind_pgbouncer() as port:
        by_tcp = database.url.replace(f":{postgres.port}/", f":{port}/")
        by_socket = f"{by_tcp}?host={postgres.folder}&sslmode=verify-full&gssencmode=require"
        first, second = await open_store(by_tcp), await open_store(by_socket)
        await first.create(thread := record())
        await first.write(thread.id, [Field("name", "through")])
        await first.close()
        assert (await second.claim(thread.id))[0].name == "through"
        sessions = await database.fetch("SELECT application_name FROM pg_stat_activity")
        assert (f"turngate {second.database.node.id}",) in sessions
        assert await ask(by_tcp, "SHOW idle_in_transaction_session_timeout") == "30s"
        await second.close()


async def test_where_channel_binding_is_required_the_certificate_proves_the_server(
    postgres, database, open_store, monkeypatch
):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=db"
    argv = require("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"
    both = postgres.write("tls.pem", subprocess.run(argv, capture_output=True, text=True).stdout)
    tls = dict.fromkeys(("client_tls_key_file", "client_tls_cert_file", "client_tls_ca_file"), both)
    with postgres.behind_pgbouncer(client_tls_sslmode="require", **tls) as port:
        url = database.url.replace(f":{postgres.port}/", f":{port}/")
        binding = f"{url}?sslmode=require&channel_binding=require"
        with pytest.raises(StoreError, match=r"certificate verify failed.*in sslrootcert"):
            await open_store(binding)
        assert await ask(f"{binding}&sslrootcert={both}") == database.name
        assert await ask(f"{url}?ssl=true") == database.name
        monkeypatch.setenv("SSL_CERT_FILE", str(both))
        for trusted in (binding, f"{url}?sslrootcert=system"):
            assert await ask(trusted) == database.name
