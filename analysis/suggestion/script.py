"""The script that starts each server, runs the client against it, and keeps what `import` reads."""

import hashlib
import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from ...sim.costs.model_catalog import short_name
from ...sim.support.errors import InputError
from ...sim.support.files import cannot_write, slug
from ..capacity.choice import UNNAMED_GPU
from ..capacity.load import Load
from ..launch.checkpoints import target_located
from ..launch.flags import Launch
from ..launch.starting import environment_of, words_of
from ..launch.vllm import method_of
from ..options import COLUMNS
from ..outputs import Inputs, Output, blank_seal, seal_in, sealed
from ..readers.statistics import SYNTHETIC
from ..scenario import catalogs
from ..scenario.scenario import Scenario
from .clients import CLIENTS, RANDOM_SPREAD, Order

_HEADER = "#!/usr/bin/env bash\n# Written by `specbranch suggest`."
_NAME_PART = 60  # characters of a model's name in a file's
_FUNCTIONS = """
lacks() {  # RESULT... A server's log is named after its first run, so that a restart keeps the earlier logs.
    for result in "$@"; do
        if [[ ! -s $result ]]; then stem=${result%.json}; return; fi
    done
    false
}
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
keep() {
    if [[ ! -s $unfinished ]] || grep -Eq "$failure" "$unfinished"; then
        echo "No request of the run for $unfinished succeeded. $stem.log may say why." >&2
        exit 1
    fi
    unfinished= has_run=1
}
server= unfinished= has_run=
# What a failed run left would pass for its result next time.
trap 'stop; rm -f "$unfinished"' EXIT
"""


class Job(NamedTuple):
    launch: Launch
    concurrency: int
    requests: int

    @property
    def scenario(self) -> Scenario:
        return self.launch.resolved.scenario


@dataclass(frozen=True)
class Script:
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
            "# If you change a command after it has run, delete its results.",
            f"# {blank_seal('script')}",
            "set -euo pipefail",
            'cd "$(dirname "$0")"',
            *self._prompts_check(jobs),
            f"mkdir -p {shlex.quote(self._here(self.results))}",
            f"port={self.port} url=http://127.0.0.1:{self.port} warm_up={shlex.quote(json.dumps(warm_up))}",
            f"failure={shlex.quote(CLIENTS[self.client].failure)}",
            CLIENTS[self.client].preamble + _FUNCTIONS,
        ]
        for _, alike in groupby(jobs, lambda job: job.scenario):
            lines += self._server(list(alike))
        done = f"Done. Give the folder {self.results.name} to specbranch plan or suggest, with --import."
        lines += [
            "[[ $has_run ]] || echo 'No run was made: each has its result. Delete one to repeat its run.'",
            f"echo {shlex.quote(done)}\n",
        ]
        return sealed("script", "\n".join(lines).encode()).decode()

    def result_of(self, job: Job) -> Path:
        """Named by a digest of the models' shapes, both commands and the prompts, but not the port."""
        server, draft, gamma = (
            job.scenario.server,
            job.scenario.speculation.draft,
            job.scenario.speculation.gamma,
        )
        order = self._order(job)._replace(url="", prompts=self._prompts_digest)
        shapes = [repr(catalogs.architecture_at_hand(model)) for model in (server.target, draft)]
        made_by = [shapes, words_of(job.launch), CLIENTS[self.client].command(order)]
        names = [
            short_name(server.target or "")[:_NAME_PART],
            f"{server.runs_in}-{server.gpu or UNNAMED_GPU}-tp{server.tp}"[:_NAME_PART],
            f"{Path(draft or '').name[:_NAME_PART]}-gamma{gamma}" if gamma else "no-speculation",
            f"concurrency{job.concurrency}",
            hashlib.sha256(json.dumps(made_by).encode()).hexdigest()[:10],
        ]
        return self.results / f"{'-'.join(map(slug, names))}.json"

    def other_results(self, jobs: Sequence[Job]) -> list[Path]:
        """Those in the folder that are not of these runs."""
        return sorted(set(self.results.glob("*.json")) - set(map(self.result_of, jobs)))

    def require_writable(self, overwrite: bool, inputs: Inputs) -> None:
        Output.checked(self.path, "script", overwrite, inputs)
        if self.prompts:
            Output.checked(self.data_set, "prompts", overwrite, inputs)
        if os.path.lexists(self.results) and not self.results.is_dir():
            raise InputError(
                f"The results would go into {self.results}, which is no folder. Choose another --out."
            )

    def write(self, jobs: Sequence[Job], overwrite: bool, inputs: Inputs) -> None:
        self.require_writable(overwrite, inputs)  # both files, before either is written
        if self.prompts:
            Output(self.data_set, "prompts", overwrite, inputs).write(self._data_for(jobs))
        Output(self.path, "script", overwrite, inputs).write(self.text(jobs).encode())
        try:
            self.path.chmod(0o755)
        except OSError as error:
            raise cannot_write(self.path, error) from None

    @cached_property
    def _prompts_digest(self) -> str | None:
        return (
            hashlib.sha256(CLIENTS[self.client].data_set(self.prompts, 0)).hexdigest()
            if self.prompts
            else None
        )

    def _data_for(self, jobs: Sequence[Job]) -> bytes:
        return CLIENTS[self.client].data_set(self.prompts, max(job.requests for job in jobs))

    def _prompts_check(self, jobs: Sequence[Job]) -> list[str]:
        """A copy of the script may outlive its prompts, and would then save other runs under their name."""
        if not (seal := self.prompts and seal_in("prompts", self._data_for(jobs))):
            return []
        problem = f"{self.data_set.name} is missing, or is for another script. Run specbranch suggest again."
        check = shlex.join(["grep", "-qs", seal.decode(), self._here(self.data_set)])
        return [f"{check} || {{ echo {shlex.quote(problem)} >&2; exit 1; }}"]

    def _server(self, jobs: list[Job]) -> list[str]:
        results = [self._here(self.result_of(job)) for job in jobs]
        words = [*words_of(jobs[0].launch), "--host", "127.0.0.1", "--port", str(self.port)]
        if environment := environment_of(jobs[0].launch):
            words = ["env", *environment, *words]
        lines = [f"if lacks {shlex.join(results)}; then", f'    start "$stem.log" {shlex.join(words)}']
        for job, result in zip(jobs, results, strict=True):
            lines += [
                f"    if [[ ! -s {shlex.quote(result)} ]]; then",
                f"        unfinished={shlex.quote(result)}",
                f"        {CLIENTS[self.client].command(self._order(job)._replace(result=result))}",
                "        keep",
            ]
            # SGLang has no metrics unless it is asked to, and its log tells as much.
            if job.scenario.server.runs_in != "sglang":
                lines.append('        ask "$url/metrics" >"$stem.metrics"')
            lines.append("    fi")
        return [*lines, "    stop", "fi", ""]

    def _order(self, job: Job) -> Order:
        """Without its result, which is named after the rest."""
        inputs, outputs = (max(1, round(mean)) for mean in self.load.mean_tokens)
        return Order(
            url=f"http://127.0.0.1:{self.port}",
            model=self._model(job),
            concurrency=job.concurrency,
            requests=job.requests,
            input_tokens=inputs,
            output_tokens=outputs,
            temperature=float(self.temperature),
            prompts=self._here(self.data_set) if self.prompts else None,
            result="",
            metadata=self._metadata(job),
        )

    def _metadata(self, job: Job) -> dict[str, Any]:
        server, speculation = job.scenario.server, job.scenario.speculation
        fields = {
            "target": server.target,
            "gpu": server.gpu,
            **server.set_up,
            "engine": server.runs_in,
            "ep": None if server.ep == 1 else server.ep,
            "method": method_of(speculation.drafter) if speculation.drafter else "none",
            "draft": speculation.draft,
            "k": speculation.gamma,
            "async_sched": "on" if server.async_scheduling else "off",
            COLUMNS["max_batch"]: job.launch.resolved.deployment.max_batch,
            COLUMNS["max_step_tokens"]: server.max_step_tokens,
            "dataset": "own" if self.prompts else SYNTHETIC,
            "length_spread": None if self.prompts else RANDOM_SPREAD,
        }
        return {name: value for name, value in fields.items() if value is not None}

    def _model(self, job: Job) -> str:
        """The name that the server answers to."""
        model, revision = target_located(job.launch)
        return f"{model}@{revision}" if revision and job.scenario.server.is_own else model

    def _here(self, path: Path) -> str:
        """From the script's folder, in a form that no command takes for a flag."""
        return f"./{path.relative_to(self.path.parent)}"
