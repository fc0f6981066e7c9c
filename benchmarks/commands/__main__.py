"""Time each command, with its peak memory, on a small input and on one ten times as large.

    python -m benchmarks.commands [COMMAND ...] [--small]

It writes benchmarks/commands.json, where named commands replace only their own figures. If it is stopped, the
same command goes on from its last measurement.
"""

import argparse
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from benchmarks.commands.cases import CASES, PAIR, QUESTIONS, Case, File, Options
from benchmarks.commands.processes import PROGRAM, Usage, hardware, usage_of

_HERE = Path(__file__).parent
_RESULTS, _WORK = _HERE.with_suffix(".json"), _HERE.parents[1] / "build" / "commands"
_OFFLINE = {"HF_HUB_OFFLINE": "1"}
_SERVERS = ("serve", "app")
_RUN_MODELS = {"acceptance", "generate", "serve", "profile", "validate"}
_COMPILING = (
    "predict --alpha 0.8 --latency-ratio 5",
    "plan --target Qwen3-8B --gpu H100 --rate 1 --tpot-ms 50 --method ar",
)
_fetch = partial(build_opener(ProxyHandler({})).open, timeout=120)

Row = dict[str, Any]


def with_files(options: Options) -> Options:
    """With each file's path, once it is written."""
    for name, file in options.items():
        if isinstance(file, File):
            if not (path := file.path_in(_WORK)).exists():
                unfinished = path.with_suffix(".part")
                with ProcessPoolExecutor(1) as pool:  # a command's peak memory starts at this process's
                    pool.submit(file.write, unfinished, *file.sizes).result()
                unfinished.rename(path)
            options[name] = str(path)
    return options


def words_of(command: str, options: Options) -> list[str]:
    words = [PROGRAM, command]
    for name, value in options.items():
        flag = "--import" if name == "imports" else f"--{name.replace('_', '-')}"
        words += [] if value is None else [flag, str(value)] if name else [value]
    return words


def on_command_line(case: Case, size: int) -> Usage:
    words = words_of(case.command, with_files(case.options(size)))
    if case.command == "serve":
        return usage_of(words, _OFFLINE, partial(_complete, size))
    if case.command == "app":
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        return usage_of([*words, "--headless", "--port", str(port)], _OFFLINE, partial(_await_app, port))
    return usage_of(words, _OFFLINE)


def in_python(case: Case, size: int) -> Usage:
    return _inside("python", case.command, with_files(case.options(size)))


def in_app(case: Case, size: int) -> Usage:
    return _inside("app", case.page.module, with_files(case.page.address(size)), case.page.button)


def without_compiled_code(command: str, flags: str) -> Usage:
    with TemporaryDirectory() as empty:
        return usage_of([PROGRAM, command, *flags.split()], _OFFLINE | {"NUMBA_CACHE_DIR": empty})


def _inside(way: str, *arguments: Any) -> Usage:
    used = usage_of([sys.executable, "-P", str(_HERE / "inside.py"), way, json.dumps(arguments)], _OFFLINE)
    return used._replace(seconds=float(used.output.split()[-1]))


def _complete(requests: int, server: subprocess.Popen[str]) -> None:
    address = server.stdout.readline().split()[-1]
    for number in range(requests):
        body = json.dumps({"model": PAIR["target"], "prompt": f"Chapter {number}.", "max_tokens": 8}).encode()
        _fetch(Request(f"{address}/completions", body, {"Content-Type": "application/json"})).close()


def _await_app(port: int, _: subprocess.Popen[str]) -> None:
    for _ in range(2000):
        with suppress(OSError), _fetch(f"http://localhost:{port}/_stcore/health"):
            return
        time.sleep(0.05)
    raise TimeoutError


def measurements(commands: set[str], only_small: bool) -> Iterator[tuple[Row, Callable[[], Usage]]]:
    for case in (one for one in CASES if one.command in commands):
        ways = {"command line": on_command_line}
        ways |= {} if case.command in _SERVERS else {"python": in_python}
        ways |= {"app": in_app} if case.page else {}
        for size in case.sizes[: 1 if only_small else None]:
            for way, measure in ways.items():
                row = {"command": case.command, "case": case.name, "way": way, "size": size}
                yield row, partial(measure, case, size)
    for command in () if only_small else sorted(commands & QUESTIONS.keys()):
        for flags in QUESTIONS[command]:
            row = {"command": command, "case": flags, "way": "question"}
            yield row, partial(usage_of, [PROGRAM, command, *flags.split()], _OFFLINE)
    if "predict" in commands:
        flags = QUESTIONS["predict"][0]
        row = {"command": "predict", "case": flags, "way": "first use"}
        yield row, partial(without_compiled_code, "predict", flags)


def prepare(commands: set[str]) -> None:
    """Compile the simulators and download the models, which is not what is timed."""
    _WORK.mkdir(parents=True, exist_ok=True)
    for flags in _COMPILING:
        usage_of([PROGRAM, *flags.split()])
    if any(
        one.page for one in CASES if one.command in commands
    ):  # the app's timelines have code of their own
        in_app(CASES[0], 1)
    if commands & _RUN_MODELS:
        usage_of(words_of("generate", PAIR | {"prompt": "A", "max_new_tokens": 2}))


def main() -> None:
    known = {one.command for one in CASES}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commands", nargs="*", metavar="COMMAND", help=", ".join(sorted(known)))
    parser.add_argument("--small", action="store_true", help="try the small inputs, and write nothing")
    given = parser.parse_args()
    if unknown := set(given.commands) - known:
        parser.error(f"there is no command {min(unknown)}")
    commands, journal = set(given.commands) or known, _WORK / "unfinished.json"
    prepare(commands)
    done = json.loads(journal.read_text()) if journal.exists() else {}
    kept = json.loads(_RESULTS.read_text())["rows"] if _RESULTS.exists() else []
    rows = [one for one in kept if one["command"] not in commands]
    for row, measure in measurements(commands, given.small):
        if (key := json.dumps(row)) not in done:
            used = measure()
            done[key] = {name: round(getattr(used, name), 2) for name in Usage._fields if name != "output"}
            journal.write_text(json.dumps(done))
        print(*row.values(), done[key], sep=" | ", flush=True)
        rows.append(row | done[key])
    if not given.small:
        _RESULTS.write_text(json.dumps({**hardware(), "rows": rows}, indent=1) + "\n")
    journal.unlink()


if __name__ == "__main__":
    main()
