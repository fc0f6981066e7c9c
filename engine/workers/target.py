"""The target's side of a step. It lives in the target's worker."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ...sim.sampling import Sampling
from ..decoding.sampling import Scoring, score
from ..decoding.verification import Key, corrections
from ..hrad.network import Hrad
from ..loading.loader import ModelSpec
from ..runners.paging import keep_paths
from .loaded_model import LoadedModel, Reading


class Check(NamedTuple):
    """One sequence's part in a pass. Its first outputs test tokens, and the next ones draw."""

    reading: Reading
    sampling: Sampling
    tested: Sequence[int] = ()
    keys: Sequence[Key] = ()  # of the draws. A chunk that ends no prompt has none
    # Of a draft's tree, or of lookahead's, which has more outputs.
    parents: Sequence[int] | None = None
    frontier: Sequence[int] = ()  # the rows whose likeliest token is wanted
    followed: int | None = None  # the last slot of the branch that its previous pass accepted


class PassSummary(NamedTuple):
    """The little that the host reads of a pass. As in `Scored`, but `likeliest` is the frontier's."""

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


class TargetModel(LoadedModel):
    outputs: dict[int, Kept]

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.hrad: Hrad | None = None

    def verify(self, checks: Sequence[Check], features: bool) -> list[PassSummary]:
        """Roll each cache back, and read all the trunks and chunks in one pass."""
        keep_paths(
            [(self.caches[one.reading.cache], one.followed) for one in checks if one.followed is not None]
        )
        counts = [len(check.parents) if check.parents else len(check.tested) + 1 for check in checks]
        feeds = [
            self.feed(check.reading)._replace(parents=check.parents, outputs=count)
            for check, count in zip(checks, counts, strict=True)
        ]
        output, verdicts = self.runner.forward(feeds, features), []
        states = [None] * len(feeds) if output.features is None else output.features.split(counts)
        asked = [
            Scoring(count, one.sampling, one.keys, one.tested)
            for one, count in zip(checks, counts, strict=True)
        ]
        for check, scored, own in zip(checks, score(output.logits, asked), states, strict=True):
            self.outputs[check.reading.cache] = Kept(scored.p, own)
            likeliest = [scored.likeliest[row] for row in check.frontier]
            verdicts.append(PassSummary(scored.tokens, scored.chances, scored.logit_gaps, likeliest))
        return verdicts

    def chances(self, tested: Sequence[tuple[int, int, int]]) -> list[float]:
        """p of each token at a row of a cache's newest pass, which began before that token was known."""
        return torch.stack([self._p(cache)[row, token] for cache, row, token in tested]).tolist()

    def resample(self, rejections: Sequence[Rejection]) -> list[int]:
        """The tokens that replace rejected ones."""
        p = torch.stack([self._p(one.cache)[one.row] for one in rejections])
        certain = [one.certain for one in rejections]
        q = self.mailbox.collect(certain.count(None)).to(p.device) if None in certain else None
        return corrections(p, q, certain, [one.key for one in rejections])

    def _p(self, cache: int) -> torch.Tensor:
        p = self.outputs[cache].p
        assert p is not None
        return p
