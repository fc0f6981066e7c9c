"""How often the host waits for the device. It must not grow with the batch, nor as a rule with γ."""

from collections import Counter

import pytest
from torch.overrides import TorchFunctionMode

from specbranch.engine.decoding.batch import Batch, Batching
from specbranch.engine.decoding.sequence import Request, Sequence
from specbranch.engine.workers import worker
from specbranch.sim import AlphaModel, Sampling, Settings
from specbranch.sim.acceptance.alpha_model import rank_odds
from tests.tiny_models import SETTINGS, build, perturbed

READS = ("tolist", "item", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__")
SAMPLED = Sampling(temperature=0.8, top_k=9)


class HostReads(TorchFunctionMode):
    def __init__(self, counts, name):
        super().__init__()
        self.counts, self.name = counts, name

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.counts[self.name] += function.__name__ in READS
        return function(*args, **(kwargs or {}))


@pytest.fixture
def waits(tiny, devices, monkeypatch):
    """A function that gives the most waits of the target, and of the draft, in any step of a batch."""
    if devices["target_device"] != devices["draft_device"]:
        pytest.skip("it counts in workers that are threads")
    counts, timed, target = Counter(), worker._timed, build()

    def counting(model, *call):
        with HostReads(counts, type(model).__name__):
            return timed(model, *call)

    def most(method, samplings, gamma=3):
        fixed = {"gamma": gamma, "restart": gamma - 1, "epsilon": 0, "stop_threshold": 0, "hrad": False}
        schedule = Settings(method=method, **SETTINGS | fixed).schedule
        batch, found = Batch(engine.models, Batching(max_batch=len(samplings))), Counter()
        for seed, sampling in enumerate(samplings):
            request = Request([seed, 3, 5][: 1 + seed % 3], 10, sampling, seed)
            batch.add(Sequence(engine.models, request, schedule, rank_odds(AlphaModel())))
        with batch.running():
            while batch:
                counts.clear()
                batch.step()
                found |= counts
        return found["TargetModel"], found["DraftModel"]

    monkeypatch.setattr(worker, "_timed", counting)
    with tiny.engine(target, perturbed(target), **devices) as engine:
        yield most


def test_the_target_waits_once_for_a_batchs_pass_and_once_for_each_kind_of_follow_up(waits):
    greedy, mixed = [Sampling()] * 16, [Sampling(), SAMPLED, Sampling(temperature=1), SAMPLED] * 4
    assert waits("ar", greedy) == waits("ar", mixed) == (1, 0)
    assert waits("sps", greedy) == (1, 1)
    assert waits("sps", mixed) == (2, 1)  # and the tokens that replace rejected ones
    assert waits("tree", greedy) == (1, 3)  # once for each level
    assert waits("tree", mixed)[1] == 3
    for method in ("pearl", "specbranch", "hedged"):
        (target, draft), (sampling_target, _) = waits(method, greedy), waits(method, mixed)
        assert (target, sampling_target) == (1, 3)  # and p at the branch points
        assert 2 <= draft <= 5


@pytest.mark.parametrize("method", ["sps", "adaedl", "pearl", "specbranch", "hedged", "tree"])
def test_only_a_stop_rule_or_a_tree_makes_the_host_wait_for_each_draft_token(waits, method):
    (_, short), (_, long) = (waits(method, [SAMPLED], gamma) for gamma in (3, 7))
    assert short > 0
    assert long - short == (4 if method in ("adaedl", "tree") else 0)
