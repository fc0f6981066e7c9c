"""What is timed. The questions and their sizes were fixed before they were timed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.commands import inputs

Options = dict[str, Any]


class File(NamedTuple):
    """An input that is written when a case first needs it."""

    write: Callable[..., None]
    suffix: str
    sizes: tuple[int, ...]

    def path_in(self, folder: Path) -> Path:
        return folder / f"{self.write.__name__}-{'-'.join(map(str, self.sizes))}{self.suffix}"


class Page(NamedTuple):
    module: str
    address: Callable[[int], Options]
    button: str | None = None  # that starts a measurement


class Case(NamedTuple):
    command: str
    variant: str
    unit: str  # of `small`, where there is anything to scale
    small: int
    options: Callable[[int], Options]
    page: Page | None = None

    @property
    def name(self) -> str:
        return f"`{self.command}`{self.variant}"

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.small, 10 * self.small) if self.unit else (self.small,)


_SERVER = {"target": "Qwen/Qwen3-14B", "gpu": "H100"}
_LIMITS = {"ttft_ms": 1000, "tpot_ms": 40}
_TRAFFIC = _SERVER | _LIMITS | {"input_tokens": 800, "output_tokens": 200}
_ADDRESS = _SERVER | {"input": 800, "output": 200, "ttft": 1000, "tpot": 40}
PAIR = {"target": inputs.SMALL_TARGET, "draft": inputs.SMALL_DRAFT}
# Timing a pair's passes takes a minute even for GPT-2, which would hide all else that these commands do.
_TINY_PAIR = {"target": File(inputs.tiny_model, "", (4,)), "draft": File(inputs.tiny_model, "", (1,))}
_VALIDATION = _TINY_PAIR | {"limit": 1, "profile_limit": 3}

CASES = (
    Case(
        "predict",
        " for a target",
        "requests at once",
        16,
        lambda n: _SERVER | {"concurrency": n},
        Page("start", lambda n: _SERVER | {"concurrency": n}),
    ),
    Case(
        "predict",
        " at unit costs",
        "tokens a draft",
        4,
        lambda n: {"alpha": 0.7, "latency_ratio": 12, "gamma": n},
        Page("what_if", lambda n: {"alpha": 0.7, "c": 12, "gamma": n}),
    ),
    Case(
        "sweep",
        "",
        "values of c",
        4,
        lambda n: {"alpha": "0.6,0.8", "latency_ratio": f"2:{n + 1}:1", "gamma": "1:5", "out": "grid.csv"},
    ),
    Case(
        "plan",
        " for a rate",
        "requests/s",
        10,
        lambda n: _TRAFFIC | {"rate": n},
        Page("capacity", lambda n: _ADDRESS | {"rate": n}),
    ),
    Case(
        "plan",
        " for a trace",
        "requests",
        2000,
        lambda n: _SERVER | _LIMITS | {"imports": File(inputs.trace, ".csv", (n,))},
    ),
    Case(
        "plan",
        " for a batch job",
        "requests",
        2000,
        lambda n: _SERVER | {"input_tokens": 800, "output_tokens": 200, "requests": n, "max_gpus": 8},
        Page("capacity", lambda n: _ADDRESS | {"requests": n, "max_gpus": 8}),
    ),
    Case("suggest", "", "requests/s", 10, lambda n: _TRAFFIC | {"rate": n, "out": "benchmark.sh"}),
    Case(
        "forecast",
        "",
        "rows",
        20,
        lambda n: {"measured": None, "configs": File(inputs.configs, ".csv", (n,)), "out": "forecast.csv"},
    ),
    Case(
        "forecast",
        ", calibrated on two pools",
        "measured runs",
        2,
        lambda n: {
            "measured": File(inputs.measured_runs, ".csv", (n,)),
            "configs": File(inputs.configs, ".csv", (1,)),
            "out": "forecast.csv",
        },
    ),
    Case("import", " of a trace", "requests", 20_000, lambda n: {"": File(inputs.trace, ".csv", (n,))}),
    Case("import", " of a log", "lines", 20_000, lambda n: {"": File(inputs.server_log, ".log", (n,))}),
    Case(
        "acceptance",
        " without a draft",
        "answers of 3,000 tokens",
        50,
        lambda n: {"": File(inputs.answers, ".jsonl", (n, 3000)), "target": inputs.SMALL_TARGET},
    ),
    Case(
        "acceptance",
        " with a draft",
        "answers of 100 tokens",
        2,
        lambda n: {"": File(inputs.answers, ".jsonl", (n, 100)), **PAIR},
    ),
    Case("generate", "", "tokens", 8, lambda n: PAIR | {"prompt": "The old map showed", "max_new_tokens": n}),
    Case("serve", "", "requests of 8 tokens", 2, lambda _: PAIR | {"port": 0}),
    Case("profile", "", "tokens an answer", 4, lambda n: _TINY_PAIR | {"limit": 3, "max_new_tokens": n}),
    Case(
        "validate",
        "",
        "tokens an answer",
        4,
        lambda n: _VALIDATION | {"method": "ar,sps", "max_new_tokens": n},
        Page("measure", lambda n: _VALIDATION | {"methods": "sps", "tokens": n}, "Validate"),
    ),
    Case("check", "", "", 1, lambda _: {"method": "sps"}),
    Case("paper", "", "", 1, lambda _: {"out": "paper"}),
    Case("app", "", "", 1, lambda _: {}),
)

# Dense models and mixtures, small and large, with and without a named GPU.
QUESTIONS = {
    "predict": (
        "--target Llama-3.1-8B-Instruct --gpu H100",
        "--target Llama-3.1-8B-Instruct --gpu L40S --concurrency 32",
        "--target Qwen3-8B --gpu A100 --concurrency 8 --engine sglang",
        "--target Qwen3-32B --gpu H200 --concurrency 64 --task code",
        "--target Llama-3.3-70B-Instruct --gpu H100 --concurrency 16",
        "--target Llama-3.3-70B-Instruct --gpu B200 --concurrency 256",
        "--target gpt-oss-120b --gpu H100 --concurrency 4",
        "--target Qwen3-235B-A22B --gpu H200 --concurrency 32 --prompt-tokens 4000 --output-tokens 1000",
        "--target DeepSeek-V3 --gpu H200 --concurrency 128",
    ),
    "plan": (
        "--target Llama-3.1-8B-Instruct --gpu L40S --rate 5 --ttft-ms 1000 --tpot-ms 50",
        "--target Llama-3.1-8B-Instruct --gpu H100 --max-concurrency 200 --tpot-ms 20",
        "--target Qwen3-8B --rate 30 --input-tokens 1000 --output-tokens 300 --ttft-ms 1000 --tpot-ms 30",
        "--target Qwen3-32B --gpu H100 --rate 10 --input-tokens 2000 --output-tokens 500 --tpot-ms 40",
        "--target Qwen3-32B --gpu H200 --requests 10000 --input-tokens 500 --output-tokens 1000 --max-gpus 8",
        "--target Llama-3.3-70B-Instruct --gpu H100 --rate 20 --ttft-ms 500 --tpot-ms 40",
        "--target Llama-3.3-70B-Instruct --gpu B200 --rate 5,50 --ttft-ms 1000 --tpot-ms 30",
        "--target gpt-oss-120b --gpu H200 --rate 15 --input-tokens 1500 --output-tokens 800 --e2e-ms 30000",
        "--target DeepSeek-V3 --gpu H200 --rate 10 --input-tokens 3000 --output-tokens 500 --tpot-ms 50",
    ),
}
