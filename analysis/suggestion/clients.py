"""Each load client's command for one run, with all that `import` must know of the server.

They follow the source of vLLM 0.36, SGLang 1.0.1 and GuideLLM 0.8.
"""

import json
import shlex
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...sim.chat_prompt import ChatPrompt
from ...sim.support.files import SEAL_FIELD
from ..launch.flags import flag_words
from ..outputs import blank_seal, sealed

# Answers of one length would end in waves, as real ones do not. So random lengths are within half their mean.
RANDOM_SPREAD = 0.29
_LONGEST_ANSWER = 2  # times the mean, with the user's own prompts


class Order(NamedTuple):
    """One run."""

    url: str
    model: str
    concurrency: int
    requests: int
    input_tokens: int
    output_tokens: int
    temperature: float
    prompts: str | None  # a file; without one, the text is random
    result: str
    metadata: dict[str, Any]

    @property
    def token_limit(self) -> int:
        return _LONGEST_ANSWER * self.output_tokens


class LoadClient(NamedTuple):
    command: Callable[[Order], str]
    record: Callable[[str], dict[str, Any]]  # a prompt, as a line of its data set
    preamble: str = ""
    # It is in the result of a run whose requests all failed, after which a client still exits with 0.
    failure: str = '"completed": ?0[,}]'

    def data_set(self, prompts: Sequence[str], count: int) -> bytes:
        """At least `count` of them, since a client may stop where its file does."""
        records = (self.record(prompts[at % len(prompts)]) for at in range(max(count, len(prompts))))
        lines = (json.dumps(record | {SEAL_FIELD: blank_seal("prompts")}) for record in records)
        return sealed("prompts", "".join(f"{line}\n" for line in lines).encode())


def _vllm(order: Order) -> str:
    data: dict[str, Any] = {"dataset-name": "custom", "dataset-path": order.prompts}
    data |= {"custom-output-len": order.token_limit}
    if not order.prompts:
        data = {"dataset-name": "random", "random-input-len": order.input_tokens}
        data |= {"random-output-len": order.output_tokens, "random-range-ratio": 0.5}
    words = [*_shared(order), *flag_words(data), *([] if order.prompts else ["--ignore-eos"])]
    words += ["--save-result", "--result-filename", order.result, "--metadata"]
    return shlex.join(["vllm", "bench", "serve", *words, *_pairs(order)])


def _sglang(order: Order) -> str:
    data: dict[str, Any] = {"dataset-name": "custom", "dataset-path": order.prompts}
    data |= {"sharegpt-output-len": order.token_limit}
    if not order.prompts:  # it draws each length between a share of these and all of them
        data = {"dataset-name": "random-ids", "random-input-len": round(1.5 * order.input_tokens)}
        data |= {"random-output-len": round(1.5 * order.output_tokens), "random-range-ratio": 0.333}
    words = ["--backend", "sglang", *_shared(order), *flag_words(data)]
    words += ["--apply-chat-template", "--disable-ignore-eos"] if order.prompts else []
    words += ["--output-file", order.result, "--tag", json.dumps(order.metadata)]
    return f'python3 -m "$benchmark" {shlex.join(words)}'


def _guidellm(order: Order) -> str:
    backend = {"kind": "openai_http", "target": order.url, "model": order.model}
    body: dict[str, Any] = {"temperature": order.temperature}
    data: dict[str, Any] = {"kind": "json_file", "path": order.prompts}
    if order.prompts:
        body["max_tokens"] = order.token_limit
    else:
        data = {"kind": "synthetic_text"}
        for name, mean in (("prompt_tokens", order.input_tokens), ("output_tokens", order.output_tokens)):
            data |= {name: mean, f"{name}_min": max(1, mean // 2), f"{name}_max": mean + mean // 2}
    options = {
        "backend": backend | {"extras": {"body": body}},
        "profile": {"kind": "concurrent", "streams": [order.concurrency]},
        "constraint": {"kind": "max_requests", "count": order.requests},
        "data": data,
        "output": {"kind": "json", "path": order.result},
    }
    words = flag_words({name: json.dumps(value) for name, value in options.items()})
    labels = [word for pair in _pairs(order) for word in ("--label", pair)]
    return shlex.join(["guidellm", "run", *words, *labels, "--disable-console"])


def _shared(order: Order) -> list[str]:
    flags = {"base-url": order.url, "model": order.model, "num-prompts": order.requests}
    return flag_words(flags | {"max-concurrency": order.concurrency, "temperature": order.temperature})


def _pairs(order: Order) -> list[str]:
    return [f"{name}={value}" for name, value in order.metadata.items()]


def _with_system(prompt: str) -> dict[str, Any]:
    return (
        {"system": prompt.system, "prompt": prompt.user}
        if isinstance(prompt, ChatPrompt)
        else {"prompt": prompt}
    )


CLIENTS = {
    "vllm": LoadClient(_vllm, lambda prompt: {"prompt": prompt}),
    "sglang": LoadClient(
        _sglang,
        # It passes over a conversation that has no answer.
        lambda prompt: {"conversations": [{"content": prompt}, {"content": "An answer is to come."}]},
        "benchmark=sglang.benchmark.server_traffic\n"
        'python3 -c "import $benchmark" 2>/dev/null || benchmark=sglang.bench_serving  # its older name\n',
    ),
    "guidellm": LoadClient(_guidellm, _with_system, failure=r'"request_totals": ?\{"successful": ?0,'),
}
