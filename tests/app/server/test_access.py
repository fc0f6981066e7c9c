"""A web page must not use a server that has no key."""

import pytest

from tests.app.server.conftest import ask, served

BODY = {"prompt": "w1", "max_tokens": 1}


def test_without_a_key_only_localhost_is_answered(engine):
    with served(engine, "ar", key=None) as server:
        for name in ("localhost:8000", "LOCALHOST", "127.0.0.1:1", "[::1]:8000", "0.0.0.0:8000"):
            assert ask(server.port, "/v1/completions", BODY, Host=name, Origin=f"http://{name}")[0] == 200
        foreign = ("page.example", "localhost.example:8000", "127.0.0.1.example", "192.0.2.1", "[")
        for headers in (
            *({"Host": name} for name in foreign),
            *({"Origin": f"https://{name}"} for name in foreign),
            {"Origin": "null"},
        ):
            for path, body in (("/v1/completions", BODY), ("/v1/models", None), ("/metrics", None)):
                status, answer = ask(server.port, path, body, **headers)
                assert status == 403 and "--api-key" in answer["error"]["message"]


@pytest.mark.parametrize("options", [{}, {"key": None, "local_name": None}], ids=["a key", "another address"])
def test_any_name_will_do_with_a_key_or_on_another_address(engine, options):
    with served(engine, "ar", **options) as server:
        assert (
            ask(server.port, "/v1/completions", BODY, Host="llm.example", Origin="https://llm.example")[0]
            == 200
        )
