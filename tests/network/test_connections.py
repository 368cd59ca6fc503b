"""Single connections: how long they last, and who is at their ends."""

import asyncio
import os
import socket
import ssl

import pytest

from turngate.network import relay
from turngate.network.dialling import dial, is_own_address, upstream_for
from turngate.network.rules import Destination
from turngate.transports.peers import is_our_user


async def test_a_half_closed_connection_carries_the_answer_and_ends_in_silence(monkeypatch):
    monkeypatch.setattr(relay, "HALF_CLOSED_SECONDS", 0.05)
    client, near = socket.socketpair()
    server, far = socket.socketpair()
    with client, server:
        client.sendall(b"question")
        client.shutdown(socket.SHUT_WR)
        server.sendall(b"answer")
        async with relay.streaming(near) as one, relay.streaming(far) as other:
            await asyncio.wait_for(relay.relay(one, other), 5)
        assert (server.recv(99), client.recv(99)) == (b"question", b"answer")


@pytest.mark.offline
def test_an_interfaces_further_addresses_are_this_machines_too():
    hosts = "127.0.0.1", "127.0.0.5", "192.0.2.1"
    assert [*map(is_own_address, hosts)] == [True, True, False]


def test_a_forwarded_port_admits_no_other_user_and_no_peer_that_has_left(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname())
        with client, listener.accept()[0] as accepted:
            assert is_our_user(accepted)
            if os.geteuid() == 0:
                os.fchown(client.fileno(), 1234, -1)
            else:
                monkeypatch.setattr(os, "geteuid", lambda: 0)
            assert not is_our_user(accepted)
            client.close()
            assert not is_our_user(accepted)


async def test_connections_to_the_users_proxy_share_one_tls_context(monkeypatch, tmp_path):
    def count():
        made.append(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        return made[-1]

    made = []
    monkeypatch.setattr(ssl, "create_default_context", count)
    site = Destination("a.test", 443)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = f"https://127.0.0.1:{deaf.getsockname()[1]}"
        environ = {"https_proxy": proxy, "SSL_CERT_DIR": str(tmp_path)}
        for _ in range(2):
            upstream = upstream_for(site, "https", environ)
            with pytest.raises(ConnectionRefusedError):
                async with dial(site, upstream, None, asyncio.Semaphore()):
                    pass
    assert len(made) == 1
