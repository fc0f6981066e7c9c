"""The script that starts each server, runs the client against it, and keeps what `import` reads."""

import json
import shlex
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from ...sim.support.errors import InputError
from ...sim.support.files import slug, write_atomically
from ..capacity.load import Load
from ..capacity.options import UNNAMED_GPU, Option
from ..readers.statistics import SYNTHETIC
from ..replicas import launching, vllm
from ..replicas.replica import Launch
from .clients import CLIENTS, RANDOM_SPREAD, Order

_HEADER = "#!/usr/bin/env bash\n# Written by `specbranch suggest`."
_FUNCTIONS = """
ask() { curl --silent --fail --noproxy '*' --max-time 600 "$@"; }
start() {  # LOG COMMAND...
    if (: </dev/tcp/127.0.0.1/$port) 2>/dev/null; then
        echo "Port $port is in use. Stop that server, or give suggest another --port." >&2
        exit 1
    fi
    "${@:2}" >"$1" 2>&1 &
    server=$!
    until ask "$url/health" >/dev/null; do
        kill -0 $server 2>/dev/null || { echo "The server did not start. $1 says why." >&2; exit 1; }
        sleep 1
    done
    # A first request may wait for the server to compile.
    ask "$url/v1/completions" --header 'Content-Type: application/json' --data "$warm_up" >/dev/null
}
stop() {
    if [[ $server ]]; then kill $server 2>/dev/null || true; wait $server || true; fi
    server=
}
server=
trap stop EXIT
"""


class Job(NamedTuple):
    option: Option
    launch: Launch
    concurrency: int
    requests: int


class Script(NamedTuple):
    path: Path
    client: str
    port: int
    load: Load
    temperature: float
    prompts: Sequence[str]

    @property
    def results(self) -> Path:
        return self.path.with_name(f"{self.path.stem}-results")

    @property
    def data_set(self) -> Path:
        return self.path.with_name(f"{self.path.stem}-prompts.jsonl")

    def text(self, jobs: Sequence[Job]) -> str:
        """Runs of one server follow each other."""
        warm_up = {"model": self._model(jobs[0]), "prompt": "Hello", "max_tokens": 16}
        lines = [
            f"{_HEADER} It needs the server, the client and curl, and a machine that does nothing else.",
            "# If it is stopped, run it again: it passes over the runs that have a result.",
            "set -euo pipefail",
            'cd "$(dirname "$0")"',
            f"mkdir -p {shlex.quote(self._here(self.results))}",
            f"port={self.port} url=http://127.0.0.1:{self.port} warm_up={shlex.quote(json.dumps(warm_up))}",
            CLIENTS[self.client].preamble + _FUNCTIONS,
        ]
        for _, alike in groupby(jobs, lambda job: job.option):
            lines += self._server(list(alike))
        done = f"Done. Give the folder {self.results.name} to specbranch plan or suggest, with --import."
        return "\n".join([*lines, f"echo {shlex.quote(done)}", ""])

    def result_of(self, job: Job) -> Path:
        parts, gamma = job.option.parts, job.option.replica.settings.gamma
        decoding = f"{Path(parts.draft or '').name}-gamma{gamma}" if gamma else "no-speculation"
        setup = f"{launching.engine_of(parts)}-{job.option.gpu}-tp{parts.tp}"
        return self.results / f"{slug(setup)}-{slug(decoding)}-concurrency{job.concurrency}.json"

    def require_free(self) -> None:
        """Only an earlier script, and the prompts beside it, may be replaced."""
        try:
            is_ours = self.path.exists() and self.path.read_bytes().startswith(_HEADER.encode())
            taken = [path for path in (self.path, self.data_set) if path.exists() and not is_ours]
        except OSError as error:
            raise InputError(f"Cannot write {self.path}: {error.strerror}. Choose another --out.") from None
        if taken:
            raise InputError(f"{taken[0]} holds something else, and would be lost. Choose another --out.")

    def write(self, jobs: Sequence[Job]) -> None:
        write_atomically(self.path, self.text(jobs).encode())
        self.path.chmod(0o755)
        if self.prompts:
            most = max(job.requests for job in jobs)
            write_atomically(self.data_set, CLIENTS[self.client].data_set(self.prompts, most))

    def _server(self, jobs: list[Job]) -> list[str]:
        results = [self.result_of(job) for job in jobs]
        missing = [f"! -s {shlex.quote(self._here(path))}" for path in results]
        log, metrics = (
            shlex.quote(self._here(results[0].with_suffix(ending))) for ending in (".log", ".metrics")
        )
        words = [*launching.words_of(jobs[0].launch), "--host", "127.0.0.1", "--port", str(self.port)]
        lines = [f"if [[ {' || '.join(missing)} ]]; then", f"    start {log} {shlex.join(words)}"]
        for job, result, is_missing in zip(jobs, results, missing, strict=True):
            lines += [f"    if [[ {is_missing} ]]; then", f"        {self._command(job, result)}"]
            # SGLang has no metrics unless it is asked to, and its log tells as much.
            if launching.engine_of(job.option.parts) != "sglang":
                lines.append(f'        ask "$url/metrics" >{metrics}')
            lines.append("    fi")
        return [*lines, "    stop", "fi", ""]

    def _command(self, job: Job, result: Path) -> str:
        inputs, outputs = (max(1, round(mean)) for mean in self.load.mean_tokens)
        order = Order(
            url=f"http://127.0.0.1:{self.port}",
            model=self._model(job),
            concurrency=job.concurrency,
            requests=job.requests,
            input_tokens=inputs,
            output_tokens=outputs,
            temperature=self.temperature,
            prompts=self._here(self.data_set) if self.prompts else None,
            result=self._here(result),
            metadata=self._metadata(job.option),
        )
        return CLIENTS[self.client].command(order)

    def _metadata(self, option: Option) -> dict[str, Any]:
        parts, replica = option.parts, option.replica
        fields = {
            "target": parts.target,
            "gpu": None if option.gpu == UNNAMED_GPU else option.gpu,
            "tp": parts.tp,
            "engine": launching.engine_of(parts),
            "quantization": parts.quantization,
            "kv_dtype": parts.kv_dtype,
            "ep": parts.ep if parts.ep > 1 else None,
            "method": vllm.method_of(parts.drafter) if parts.draft else "none",
            "draft": parts.draft,
            "k": replica.settings.gamma or 0,
            "async_sched": "on" if replica.async_scheduling else "off",
            "max_num_seqs": replica.max_batch,
            "max_num_batched_tokens": replica.max_step_tokens,
            "dataset": "own" if self.prompts else SYNTHETIC,
            "length_spread": None if self.prompts else RANDOM_SPREAD,
        }
        return {name: value for name, value in fields.items() if value is not None}

    def _model(self, job: Job) -> str:
        """The name that the server answers to."""
        parts = job.option.parts
        model, revision = vllm.target_located(parts)
        return f"{model}@{revision}" if revision and parts.is_own else model

    def _here(self, path: Path) -> str:
        """From the script's folder, in a form that no command takes for a flag."""
        return f"./{path.relative_to(self.path.parent)}"
