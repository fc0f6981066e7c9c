import json
import socket
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from specbranch.app.server.routes import build_app
from specbranch.app.server.running import HttpServer
from specbranch.engine import Engine

KEY, MODEL = "secret", "org/tiny"
fetch = build_opener(ProxyHandler({})).open


def wait_until(condition):
    deadline = time.monotonic() + 60  # generous, because this is about hanging and not about speed
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def client_of(port, kind=openai.OpenAI, key=KEY):
    http = openai.DefaultHttpxClient if kind is openai.OpenAI else openai.DefaultAsyncHttpxClient
    address = f"http://127.0.0.1:{port}/v1"
    return kind(base_url=address, api_key=key, max_retries=0, timeout=120, http_client=http(trust_env=False))


def ask(port, path, body=None, **headers):
    """The status and the JSON of any answer."""
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"} | headers
    sent = body if isinstance(body, bytes | None) else json.dumps(body, separators=(",", ":")).encode()
    try:
        answer = fetch(Request(f"http://127.0.0.1:{port}{path}", sent, headers), timeout=60)
    except HTTPError as error:
        answer = error
    with answer:
        text = answer.read()
        return answer.status, json.loads(text) if text.startswith(b"{") else text


def post_and_wait(port, **fields):
    body = json.dumps(fields)
    head = f"Host: x\r\nAuthorization: Bearer {KEY}\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(body)}"
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(f"POST /v1/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
    return connection


def scrape(port):
    with fetch(f"http://127.0.0.1:{port}/metrics") as page:
        return page.read().decode()


def metric(port, name, **labels):
    samples = (one for family in text_string_to_metric_families(scrape(port)) for one in family.samples)
    return sum(
        one.value for one in samples if one.name == f"vllm:{name}" and labels.items() <= one.labels.items()
    )


@contextmanager
def served(
    engine, method, key=KEY, local_name="localhost", max_connections=1000, max_requests=None, **options
):
    with engine.serving(method, **options) as service, socket.create_server(("127.0.0.1", 0)) as listener:
        server = HttpServer(
            build_app(service, MODEL, key, local_name, max_requests), service, max_connections
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        port = listener.getsockname()[1]
        try:
            with client_of(port) as client:
                yield SimpleNamespace(client=client, port=port, service=service, http=server, thread=thread)
        finally:
            server.should_exit = True
            thread.join(60)


@contextmanager
def paused(service):
    """The batch stands still after its next step that gives tokens."""
    observer, go = service.observer, threading.Event()

    def wait(batch, changed):
        observer(batch, changed)
        if changed:
            go.wait(60)

    service.observer = wait
    try:
        yield
    finally:
        go.set()


@pytest.fixture(scope="module")
def engine(tiny):
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        yield engine
