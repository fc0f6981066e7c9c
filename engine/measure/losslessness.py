"""Whether a method keeps the target's text, on tiny random models whose every probability is known."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from scipy.stats import chisquare

from ...sim.methods.rules import is_biased
from ...sim.methods.settings import Settings
from ...sim.sampling import Sampling
from ...sim.support.progress import Progress
from ..api import Engine
from ..decoding.sequence import Request
from ..hrad.network import Hrad

_PROMPTS, _ANSWER = ([5, 9, 3, 17], [7], [40, 2, 2]), 40
# Few enough tokens and short enough answers that each answer is seen often.
_FEW_TOKENS, _SHORT_ANSWER, _SAMPLES = 3, 4, 500
_SIGNIFICANCE = 1e-4
_SAMPLED = Sampling(temperature=1.0)
_DROPS = "no token dropped by its own value"


class Finding(NamedTuple):
    test: str
    settings: str
    passed: bool
    detail: str


def check_method(trials: Sequence[Settings], seed: int, progress: Progress) -> list[Finding]:
    findings = []
    with (
        _tiny_pair(64, spread=0.3, noise=0.03) as wide,
        _tiny_pair(_FEW_TOKENS, spread=0.2, noise=0.1) as narrow,
    ):
        for done, settings in enumerate(trials):
            progress("Checking", done, len(trials))
            results = {"greedy text": _greedy(*wide, settings)}
            if settings.schedule.verified_tokens:
                results[_DROPS] = False, "pruning would bias a sample, so the engine runs it only when greedy"
            else:
                results[_DROPS] = _drops(wide[0], settings, seed)
                results["sampled answers"] = _sampled(*narrow, settings, seed)
            findings += [Finding(test, settings.describe(), *result) for test, result in results.items()]
    progress("Checking", len(trials), len(trials))
    return findings


def _greedy(engine: Engine, target: Any, settings: Settings) -> tuple[bool, str]:
    same = 0
    for prompt in _PROMPTS:
        ids = torch.tensor([prompt])
        expected = target.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=_ANSWER, do_sample=False
        )
        same += (
            engine.decode(Request(prompt, _ANSWER, Sampling(), 0), settings).token_ids
            == expected[0, len(prompt) :].tolist()
        )
    return same == len(_PROMPTS), f"{same} of {len(_PROMPTS)} answers equal transformers' own"


def _drops(engine: Engine, settings: Settings, seed: int) -> tuple[bool, str]:
    """A small bias would escape the chi-square test, so its one cause is looked for directly."""
    runs = [engine.decode(Request(prompt, _ANSWER, _SAMPLED, seed), settings).run for prompt in _PROMPTS]
    biased = [is_biased(one.plan) for run in runs for one in run.rounds]
    return not any(
        biased
    ), f"{sum(biased)} of {len(biased)} rounds cut the trunk before the newest drafted token"


def _sampled(engine: Engine, target: Any, settings: Settings, seed: int) -> tuple[bool, str]:
    """Whole answers, against their exact probabilities under the target."""
    answers = list(product(range(_FEW_TOKENS), repeat=_SHORT_ANSWER))
    chances = target(torch.tensor([[1, *answer[:-1]] for answer in answers])).logits.softmax(dim=-1)
    expected = _SAMPLES * chances.gather(-1, torch.tensor(answers)[..., None]).prod(dim=1).flatten().numpy()
    requests = (Request([1], _SHORT_ANSWER, _SAMPLED, seed * _SAMPLES + number) for number in range(_SAMPLES))
    counts = Counter(tuple(engine.decode(request, settings).token_ids) for request in requests)
    observed, rare = np.array([counts[answer] for answer in answers]), expected < 5  # these share one cell
    p_value = chisquare(
        *(np.append(column[~rare], column[rare].sum()) for column in (observed, expected))
    ).pvalue
    return bool(p_value > _SIGNIFICANCE), f"chi-square p = {p_value:.2g} over {_SAMPLES} answers"


@contextmanager
def _tiny_pair(vocab_size: int, spread: float, noise: float) -> Iterator[tuple[Engine, Any]]:
    """An engine and its target, in float64. The draft is the target with noise, so they agree often."""
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}
    no_ends = {"bos_token_id": None, "eos_token_id": None}
    config = transformers.LlamaConfig(vocab_size=vocab_size, initializer_range=spread, **sizes, **no_ends)
    with TemporaryDirectory() as folder, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        target = transformers.LlamaForCausalLM(config).double().eval().requires_grad_(False)
        draft = copy.deepcopy(target)
        for weight in draft.parameters():
            weight += noise * torch.randn_like(weight)
        folders = Path(folder, "target"), Path(folder, "draft")
        for model, path in zip((target, draft), folders, strict=True):
            model.save_pretrained(path)
        with Engine(*folders, target_device="cpu", draft_device="cpu", workers="threads") as engine:
            hrad = Hrad(engine.models.target_info.feature_size)
            hrad.classes.bias.data.zero_()  # so that its random weights give all three signals
            engine.models.set_hrad(hrad.to_bytes())
            yield engine, target
