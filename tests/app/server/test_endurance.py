"""The command itself, with worker processes: many requests, and a worker that dies."""

import asyncio
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import cache

import openai
import psutil
import pytest

from specbranch.app.cli import main
from tests.app.server.conftest import KEY, ask, client_of, metric, wait_until
from tests.tiny_models import build, reference

pytestmark = pytest.mark.slow

GREEDY = {"model": "tiny", "temperature": 0}


@contextmanager
def command(tiny, *flags, open_files=None):
    pair, code = tiny.saved_pair(), "from specbranch.app.cli import main; main()"
    if open_files:
        code = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, {open_files}); {code}"
    words = [sys.executable, "-c", code, "serve", "--port", "0"]
    words += ["--target", pair["target"], "--draft", pair["draft"], "--served-model-name", "tiny"]
    with subprocess.Popen([*words, "--api-key", KEY, *flags], stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)/v1", process.stdout.readline())[1])
            workers = sorted(psutil.Process(process.pid).children(), key=lambda one: one.pid)
            yield port, [psutil.Process(process.pid), *workers]
            process.send_signal(signal.SIGTERM)
            process.wait(60)
            assert not psutil.wait_procs(workers, 60)[1] or all(
                one.status() == "zombie" for one in workers if one.is_running()
            )
        finally:
            process.kill()


@pytest.mark.parametrize(("flags", "cached"), [([], 32), (["--no-enable-prefix-caching"], 0)])
def test_the_default_command_and_its_flag_for_prefixes(tiny, flags, cached):
    prompt = list(range(40))
    with command(tiny, *flags) as (port, _), client_of(port) as client:
        *_, answer = [client.completions.create(prompt=prompt, **GREEDY) for _ in range(2)]
    assert answer.choices[0].text.split() == [f"w{token}" for token in reference(build(), prompt, 16)]
    assert answer.usage.prompt_tokens_details.cached_tokens == cached


def test_2000_requests_with_a_tenth_cancelled(tiny):
    model = build()

    @cache
    def expected(first, second):
        return [f"w{token}" for token in reference(model, [first, second], 12)]

    async def complete(client, number, slots):
        prompt, length, hangs_up = (number % 11, number % 13), 3 + number % 10, number % 10 == 0
        async with slots:
            asked = {"prompt": list(prompt), "max_tokens": 250 if hangs_up else length, "stream": True}
            text = ""
            async with await client.completions.create(**asked, **GREEDY) as stream:
                async for chunk in stream:
                    text += chunk.choices[0].text
                    if hangs_up:
                        break
        assert text.split() == expected(*prompt)[: 1 if hangs_up else length]

    async def send(port, numbers):
        async with client_of(port, openai.AsyncOpenAI) as client:
            slots = asyncio.Semaphore(24)
            await asyncio.gather(*(complete(client, number, slots) for number in numbers))

    settings = ["--gamma", "3", "--k-max", "2", "--epsilon", "0.2", "--kv-cache-tokens", "288"]
    with command(tiny, "--method", "specbranch", *settings) as (port, processes):
        memory = []
        for numbers in (range(500), range(500, 2000)):
            asyncio.run(send(port, numbers))
            wait_until(lambda sent=numbers.stop: metric(port, "request_success_total") == sent)
            memory.append([one.memory_info().rss / 2**20 for one in processes])
        # A long answer may end by itself before its client has hung up.
        assert 0 < metric(port, "request_success_total", finished_reason="abort") <= 200
        assert metric(port, "kv_cache_usage_perc") == 0 < metric(port, "num_preemptions_total")
    assert all(late - early < 5 for early, late in zip(*memory, strict=True)), memory


@pytest.mark.parametrize(("victim", "stopped"), [("target", "target"), ("draft", None)])
def test_a_dead_worker_fails_its_requests_at_once_and_ends_the_process(tiny, victim, stopped, capfd):
    """`ar` never calls the draft, so only the watch can notice that one."""
    with command(tiny, "--method", "ar", "--max-batch", "1") as (port, processes), client_of(port) as client:
        workers = dict(zip(("target", "draft"), processes[1:], strict=True))
        if stopped:
            workers[stopped].suspend()
        streams = [
            client.completions.create(prompt="w1", n=50, max_tokens=250, stream=True, **GREEDY) for _ in "ab"
        ]
        workers[victim].kill()
        for stream in streams:
            with pytest.raises(openai.APIError, match=f"{victim} worker stopped"):
                list(stream)
        assert processes[0].wait(60) == 1
    assert f"Error: The server has stopped. The {victim} worker stopped" in capfd.readouterr().err


@pytest.mark.parametrize("hard_limit", [256, 1024])
def test_more_idle_connections_than_open_files(tiny, hard_limit, capfd):
    with command(tiny, "--method", "ar", open_files=(256, hard_limit)) as (port, _), ExitStack() as idle:
        for _ in range(900 if hard_limit == 256 else 270):
            idle.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert ask(port, "/health")[0] == ask(port, "/v1/completions", {"prompt": "w1"})[0] == 200
    log = capfd.readouterr().err
    assert len(log) < 2000 and ("Raise `ulimit -n`" in log) == (hard_limit == 256)


def test_answers_that_outlast_a_shutdown_get_the_error_object(tiny, capfd):
    with command(tiny, "--method", "ar", "--max-batch", "1") as (port, processes), client_of(port) as client:
        asked = {"prompt": "w1", "n": 128, "max_tokens": 250, "stream": True}
        *_, stream = streams = [client.completions.create(**asked, **GREEDY) for _ in "ab"]
        processes[0].send_signal(signal.SIGINT)
        with pytest.raises(openai.APIError, match="closed"), streams[0]:
            list(stream)
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Cannot listen on 127.0.0.1"),
        (["--max-batch", "0"], "max_batch"),
        (["--api-key", " "], "API key"),
    ],
)
def test_bad_options_are_refused_before_any_model_is_loaded(flags, message, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="2"):
        main(["serve", "--target", "missing", "--port", str(taken.getsockname()[1]), *flags])
    assert message in capsys.readouterr().err
