"""transformers' own `generate`, on random weights whose outputs follow one of our scripts.

Every pass runs in full. A hook then swaps its logits for a table's row for that position: the
target's row has the script's answer, and the draft's has its proposal, at the script's confidence. So
transformers drafts, stops and verifies by its own code, and meets the acceptance that our engine meets.
"""

import inspect
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import transformers

from specbranch.engine.decoding.script import AcceptanceScript
from specbranch.engine.decoding.sequence import Request
from specbranch.engine.loading.loader import ModelSpec
from specbranch.engine.loading.weights import with_random_weights

_NEARLY_CERTAIN = 1 - 1e-6


class Assistance(NamedTuple):
    """The settings of assisted generation, which it reads from the draft's generation config."""

    num_assistant_tokens: int
    assistant_confidence_threshold: float = 0.0
    num_assistant_tokens_schedule: str = "constant"

    def describe(self) -> str:
        tokens, threshold, schedule = self
        stop = f", confidence threshold {threshold:g}" if threshold else ""
        return f"γ={tokens}{stop}" + f", {schedule.partition('_')[0]}" * (schedule != "constant")


class _Scripted:
    """A stock model with its table, which is [tokens read before an output, vocabulary]."""

    def __init__(self, spec: ModelSpec, longest: int) -> None:
        self.device, self.passes = spec.device.torch_name, 0
        model = with_random_weights(spec.source, spec.source.config(), spec.dtype, {"": self.device})
        self.model = model.eval().requires_grad_(False)
        model.generation_config = transformers.GenerationConfig()  # without an end token
        self.table = torch.zeros((longest, model.config.vocab_size), device=self.device)
        model.register_forward_hook(self._follow, with_kwargs=True)

    def write(self, prompt_tokens: int, tokens: Sequence[int], confidences: Sequence[float]) -> None:
        """Each output's token gets that probability, and all the others share the rest."""
        vocabulary = self.table.shape[1]
        bounded = (min(max(one, 2 / vocabulary), _NEARLY_CERTAIN) for one in confidences)
        leads = torch.tensor([math.log((vocabulary - 1) * one / (1 - one)) for one in bounded])
        rows = self.table.zero_()[prompt_tokens - 1 :]
        rows.scatter_(1, torch.tensor(tokens, device=self.device)[:, None], leads.to(self.device)[:, None])

    @torch.compiler.disable  # a compiler that saw the logits replaced could drop the work that made them
    def _follow(self, model: Any, arguments: Any, keywords: dict[str, Any], output: Any) -> Any:
        positions = keywords["position_ids"][:, -output.logits.shape[1] :]
        output.logits = self.table[positions]
        self.passes += 1
        return output


class ScriptedTransformers:
    """For greedy requests whose prompt and answer have up to `longest` tokens together."""

    def __init__(self, target: ModelSpec, draft: ModelSpec, longest: int) -> None:
        self.target, self.draft = _Scripted(target, longest), _Scripted(draft, longest)
        # One for all requests, since a compiled pass would record its CUDA graph again for each new one.
        self._static_cache = transformers.StaticCache(config=self.target.model.config, max_cache_len=longest)

    def follow(self, request: Request, script: AcceptanceScript) -> None:
        """Get ready for this request, which is no part of its time."""
        outputs, prompt_tokens = range(request.max_new_tokens), len(request.prompt)
        self.target.write(prompt_tokens, [script.answer(at) for at in outputs], [1.0] * len(outputs))
        proposals = [script.proposal(at) for at in outputs]
        self.draft.write(
            prompt_tokens, [one.token for one in proposals], [one.confidence for one in proposals]
        )

    def generate(
        self, request: Request, assistance: Assistance | None = None, static: bool = False
    ) -> tuple[list[int], int]:
        """The answer, and the target's passes. On a GPU, a `static` cache has transformers compile them."""
        model, options = self.target.model, dict[str, Any]()
        if assistance:
            self.draft.model.generation_config = transformers.GenerationConfig(**assistance._asdict())
            options["assistant_model"] = self.draft.model
        if static:
            self._static_cache.reset()
            has_new_name = "cache" in inspect.signature(model.forward).parameters
            options["cache" if has_new_name else "past_key_values"] = self._static_cache
        prompt, self.target.passes = torch.tensor([request.prompt], device=self.target.device), 0
        text = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=request.max_new_tokens,
            do_sample=False,
            **options,
        )
        return text[0, len(request.prompt) :].tolist(), self.target.passes
