"""The target's side of a step. It lives in the target's worker."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ...sim.sampling import Sampling
from ..decoding.sampling import score
from ..decoding.verification import Key, correction
from ..hrad.network import Hrad
from ..loading.loader import ModelSpec
from .loaded_model import LoadedModel, Reading


class Check(NamedTuple):
    """One sequence's part in a pass. Its first outputs test tokens, and the next ones draw."""

    reading: Reading
    sampling: Sampling
    tested: Sequence[int] = ()
    keys: Sequence[Key] = ()  # of the draws. A chunk that ends no prompt has none
    # Lookahead's pass is a tree, with more outputs.
    parents: Sequence[int] | None = None
    frontier: Sequence[int] = ()  # the rows whose likeliest token is wanted
    followed: int | None = None  # the last slot of the branch that its previous pass accepted


class Verdict(NamedTuple):
    """The little that the host reads of a pass. The first three are as in `Scored`."""

    tokens: dict[int, int]
    chances: list[float]
    logit_gaps: list[float]
    likeliest: list[int]


class Rejection(NamedTuple):
    cache: int
    row: int
    key: Key
    certain: int | None  # the token, if q was all on it. Otherwise the draft has posted q


class Kept(NamedTuple):
    p: torch.Tensor | None  # [outputs, vocab]
    features: torch.Tensor | None  # [outputs, size]


class Target(LoadedModel):
    outputs: dict[int, Kept]

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.hrad: Hrad | None = None

    def verify(self, checks: Sequence[Check], features: bool) -> list[Verdict]:
        """Roll each cache back, and read all the trunks and chunks in one pass."""
        feeds = []
        for check in checks:
            if check.followed is not None:
                self.caches[check.reading.cache].keep_path(check.followed)
            outputs = len(check.parents) if check.parents else len(check.tested) + 1
            feeds.append(self.feed(check.reading)._replace(parents=check.parents, outputs=outputs))
        output, counts = self.runner.forward(feeds, features), [feed.outputs for feed in feeds]
        states = [None] * len(feeds) if output.features is None else output.features.split(counts)
        return list(map(self._judge, checks, output.logits.split(counts), states))

    def chances(self, tested: Sequence[tuple[int, int, int]]) -> list[float]:
        """p of each token at a row of a cache's newest pass, which began before that token was known."""
        return torch.stack([self._p(cache)[row, token] for cache, row, token in tested]).tolist()

    def resample(self, rejections: Sequence[Rejection]) -> list[int]:
        """The tokens that replace rejected ones."""
        posted = iter(self.mailbox.collect() if any(one.certain is None for one in rejections) else ())
        tokens = []
        for cache, row, key, certain in rejections:
            p = self._p(cache)[row]
            tokens.append(correction(p, next(posted).to(p.device) if certain is None else certain, key))
        return tokens

    def _p(self, cache: int) -> torch.Tensor:
        p = self.outputs[cache].p
        assert p is not None
        return p

    def _judge(self, check: Check, logits: torch.Tensor, features: torch.Tensor | None) -> Verdict:
        if not check.keys:
            self.outputs[check.reading.cache] = Kept(None, features)
            return Verdict({}, [], [], [])
        rows = len(check.tested) + len(check.keys)
        p, tokens, chances, gaps = score(logits[:rows], check.sampling, check.keys, check.tested)
        self.outputs[check.reading.cache] = Kept(p, features)
        likeliest = logits[list(check.frontier)].argmax(dim=-1).tolist() if check.frontier else []
        return Verdict(tokens, chances, gaps, likeliest)
