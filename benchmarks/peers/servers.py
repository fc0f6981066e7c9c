"""Start ours, vLLM's and llama.cpp's servers on this machine, and load them through OpenAI's API."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from ctypes.util import find_library
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

PAIR = "smollm2-135m-instruct--smollm2-1.7b-instruct"
FOLDER = Path(__file__).parents[2] / "build" / "speed"
THREADS = 2
CORES = f"0-{THREADS - 1}"
MODEL = "target"
MAX_BATCH = 16
_CONTEXT = 1536
_START_S = 900  # vLLM compiles at its first start
_ANSWER_S = 1800

fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


class Server(NamedTuple):
    """None reuses a prefix."""

    command: list[Any]
    environment: Mapping[str, str] = {}

    @contextmanager
    def running(self) -> Iterator["Running"]:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [str(word) for word in (*self.command, "--host", "127.0.0.1", "--port", port)]
        address, deadline = f"http://127.0.0.1:{port}", time.monotonic() + _START_S
        options = {"env": os.environ | self.environment, "start_new_session": True}
        with (
            TemporaryFile("w+") as log,
            subprocess.Popen(command, stdout=log, stderr=log, **options) as process,
        ):
            try:
                while not _is_ready(address):
                    if process.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise RuntimeError(f"This did not start: {' '.join(command)}\n{log.read()[-4000:]}")
                    time.sleep(0.2)
                yield Running(address, process.pid)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # with vLLM's workers


class Running(NamedTuple):
    address: str
    process_group: int

    def pause(self) -> None:
        """So that it cannot poll while another server is timed."""
        os.killpg(self.process_group, signal.SIGSTOP)

    def resume(self) -> None:
        os.killpg(self.process_group, signal.SIGCONT)


def ours(flags: str) -> Server:
    program = Path(sys.executable).with_name("specbranch")
    shared = ["--served-model-name", MODEL, "--max-batch", MAX_BATCH, "--no-enable-prefix-caching"]
    return Server([program, "serve", *flags.split(), *shared])


def vllm(program: Path, target: str, speculation: dict[str, Any] | None = None) -> Server:
    """`program` is in the environment of a CPU build, which has Intel's OpenMP."""
    if not (allocator := find_library("tcmalloc_minimal")):
        raise RuntimeError("vLLM is slower without TCMalloc. Install it, such as libtcmalloc-minimal4.")
    flags = ["--served-model-name", MODEL, "--max-num-seqs", MAX_BATCH, "--no-enable-prefix-caching"]
    flags += ["--dtype", "bfloat16", "--max-model-len", _CONTEXT]
    if speculation:
        flags += ["--speculative-config", json.dumps(speculation)]
    environment = {
        "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}",
        "LD_PRELOAD": f"{allocator}:{program.parents[1] / 'lib' / 'libiomp5.so'}",
        "VLLM_CPU_OMP_THREADS_BIND": CORES,
        "VLLM_CPU_KVCACHE_SPACE": "2",  # GiB, which hold all the requests at once
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
    }
    return Server([program, "serve", target, *flags], environment)


def llama_cpp(program: Path, flags: list[Any], slots: int) -> Server:
    room = [
        "--parallel",
        slots,
        "--ctx-size",
        _CONTEXT * min(slots, 4),
        "--no-cache-prompt",
        "--cache-ram",
        0,
    ]
    return Server([program, *flags, "--alias", MODEL, "--threads", THREADS, *room])


def drafting(draft: Path, length: int | None = None, confidence: float | None = None) -> list[Any]:
    """llama-server's flags for a draft model: its defaults, or a length and a confidence to stop at."""
    flags = ["--model-draft", draft, "--spec-type", "draft-simple"]
    return (
        flags if length is None else [*flags, "--spec-draft-n-max", length, "--spec-draft-p-min", confidence]
    )


def build_of(server: Path) -> str:
    printed = subprocess.run([server, "--version"], capture_output=True, text=True, check=True)
    line = next(line for line in (printed.stdout + printed.stderr).splitlines() if "version" in line)
    return line.removeprefix("version: ")


def load(address: str, concurrency: int, prompts: list[list[int]], tokens: int) -> tuple[int, float]:
    """The tokens written, and the seconds. Each client sends its next prompt when it has an answer."""

    def written(prompt: list[int]) -> int:
        body = {"model": MODEL, "prompt": prompt, "max_tokens": tokens, "temperature": 0}
        with post(f"{address}/v1/completions", body) as answer:
            return json.load(answer)["usage"]["completion_tokens"]

    with ThreadPoolExecutor(concurrency) as clients:
        start = time.perf_counter()
        return sum(clients.map(written, prompts)), time.perf_counter() - start


def post(url: str, body: dict[str, Any]) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    return fetch(request, timeout=_ANSWER_S)


def _is_ready(address: str) -> bool:
    with suppress(OSError), fetch(f"{address}/health", timeout=5):
        return True
    return False
