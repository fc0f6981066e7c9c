"""Clients that send nothing, or read nothing, cannot keep others out."""

import socket
from contextlib import ExitStack, suppress

import openai
import pytest

from specbranch.app.server import connections
from specbranch.sim import EngineError
from tests.app.server.conftest import KEY, MODEL, ask, metric, paused, post_and_wait, served, wait_until

HEADERS = f"POST /v1/completions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
UNFINISHED = {
    "nothing": "",
    "headers": HEADERS,
    "body": f"{HEADERS}Content-Type: application/json\r\nContent-Length: 99\r\n\r\n{{",
    "a second request": "GET /health HTTP/1.1\r\nHost: x\r\n\r\nGET",
}


def connect(port, text=""):
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    connection.sendall(text.encode())
    return connection


def read_until_closed(connection):
    with suppress(ConnectionResetError):
        while connection.recv(1 << 16):
            pass


def is_answered(connection):
    return connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"


@pytest.fixture
def impatient(monkeypatch):
    """From the call on, so that a slow host cannot fail the requests before it."""

    def begin():
        for name in ("HEADER_SECONDS", "TRANSFER_SECONDS"):
            monkeypatch.setattr(connections, name, 0)

    return begin


def test_unfinished_requests_are_closed_but_not_one_that_waits_for_its_answer(engine, impatient):
    with served(engine, "ar") as server, ExitStack() as stack:
        with paused(server.service):
            waiting = stack.enter_context(post_and_wait(server.port, prompt="w1"))
            wait_until(lambda: metric(server.port, "generation_tokens_total"))
            unfinished = [stack.enter_context(connect(server.port, text)) for text in UNFINISHED.values()]
            assert ask(server.port, "/health")[0] == 200
            impatient()
            for connection in unfinished:
                read_until_closed(connection)
        assert is_answered(waiting)


def test_a_client_that_reads_nothing_is_closed(engine, impatient):
    with served(engine, "ar") as server, socket.socket() as deaf:
        held = server.http.server_state.connections
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        deaf.connect(("127.0.0.1", server.port))
        wait_until(lambda: held)
        (connection,) = held
        connection.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1024)
        deaf.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 50)
        wait_until(lambda: connection.flow.write_paused)
        impatient()
        wait_until(lambda: not held)


@pytest.mark.parametrize("text", UNFINISHED.values(), ids=UNFINISHED)
def test_past_the_limit_the_idlest_connections_give_way(engine, text, monkeypatch):
    for name in ("HEADER_SECONDS", "TRANSFER_SECONDS"):
        monkeypatch.setattr(connections, name, 3600)
    with served(engine, "ar", max_connections=16, max_requests=1) as server, ExitStack() as stack:
        with paused(server.service):
            waiting = stack.enter_context(post_and_wait(server.port, prompt="w1"))
            wait_until(lambda: metric(server.port, "generation_tokens_total"))
            first, *_ = [stack.enter_context(connect(server.port, text)) for _ in range(60)]
            assert ask(server.port, "/health")[0] == 200
            assert len(server.http.server_state.connections) <= 16
            read_until_closed(first)
            with pytest.raises(openai.RateLimitError, match="1 requests are in progress"):
                server.client.completions.create(model=MODEL, prompt="w1")
        assert is_answered(waiting)


def test_the_server_stops_when_a_worker_has_died(engine, monkeypatch):
    def check():
        raise EngineError("The target worker stopped.")

    with served(engine, "ar") as server:
        monkeypatch.setattr(engine.models, "check", check)
        server.thread.join(60)
        assert not server.thread.is_alive() and str(server.http.failure) == "The target worker stopped."
