"""The paged kernel against SDPA, on a GPU or in Triton's interpreter."""

import numpy as np
import pytest
import torch

from specbranch.engine.runners.attention import choosing
from specbranch.engine.runners.attention.base import AttentionShape
from specbranch.engine.runners.attention.sdpa import SdpaAttention
from specbranch.engine.runners.base import FeedRows
from specbranch.engine.runners.paging import SequenceCache, TensorStore, keep_paths
from specbranch.engine.runners.stalls import STALLS
from specbranch.sim import InputError
from tests.runner_checks import check_ragged_batches
from tests.tiny_models import METHODS, PROMPT, SETTINGS, build, perturbed, reference

pytestmark = pytest.mark.usefixtures("paged")
# Query heads, key-value heads, head size and dtype, the tolerance against float64, and spare jobs.
# With few of those a job loops over many tiles, and with many it has one.
SHAPES = [
    (4, 2, 64, torch.float32, 2e-5, 2),
    (4, 1, 64, torch.bfloat16, 0.03, 16),
    (7, 1, 128, torch.bfloat16, 0.03, 1),
    (2, 2, 128, torch.float16, 0.004, 3),
    (3, 1, 64, torch.float16, 0.004, 1),
]
ONE_HEAD = {"num_attention_heads": 1, "num_key_value_heads": 1, "hidden_size": 64, "num_hidden_layers": 1}


class Both:
    """The same requests under the kernel, and under SDPA in float64."""

    def __init__(self, heads, lengths, tolerance, spare_jobs):
        from specbranch.engine.runners.attention.paged import PagedAttention

        exact = heads._replace(dtype=torch.float64)
        self.sides = PagedAttention(TensorStore(), heads, spare_jobs), SdpaAttention(TensorStore(), exact)
        self.caches = [[SequenceCache(side.store) for _ in lengths] for side in self.sides]
        self.heads, self.tolerance, self.generator = heads, tolerance, torch.Generator().manual_seed(0)
        for share in (0.3, 0.6, 1):  # which interleaves their blocks
            for caches in self.caches:
                for cache, length in zip(caches, lengths, strict=True):
                    cache.resize_for_timing(int(share * length))
        entries = self.random(*self.sides[0].cache.shape)
        for side in self.sides:
            side.cache.copy_(entries)

    def random(self, *shape):
        return torch.randn(shape, generator=self.generator).to(self.heads.device, self.heads.dtype)

    def step(self, parents, padding=0):
        _, heads, kv_heads, size, *_ = self.heads
        count = sum(map(len, parents))
        qkv = self.random(count + padding, heads + 2 * kv_heads, size)
        qkv[:, :heads] *= 2
        for side, caches in zip(self.sides, self.caches, strict=True):
            for cache, own in zip(caches, parents, strict=True):
                cache.append(own)
            ends = zip(caches, parents, strict=True)
            side.plan([FeedRows(cache, len(cache) - len(own), len(cache), 0) for cache, own in ends])
        found, exact = self.sides[0].attend(1, qkv), self.sides[1].attend(1, qkv[:count].double())
        torch.testing.assert_close(found[:count].double(), exact, atol=self.tolerance, rtol=0)
        assert not found[count:].any()
        assert torch.equal(*(side.cache.double().nan_to_num() for side in self.sides))


@pytest.mark.parametrize(("heads", "kv_heads", "size", "dtype", "tolerance", "spare_jobs"), SHAPES)
def test_it_equals_sdpa_on_ragged_batches_with_lanes_and_rollbacks(
    devices, heads, kv_heads, size, dtype, tolerance, spare_jobs
):
    rng, device = np.random.default_rng(heads), torch.device(devices["target_device"])
    both = Both(
        AttentionShape(2, heads, kv_heads, size, dtype, device), [0, 15, 59, 330], tolerance, spare_jobs
    )
    caches, first_capacity = both.caches[0], both.sides[0].store.capacity
    both.step(
        [range(len(one) - 1, len(one) - 1 + new) for one, new in zip(caches, (19, 1, 3, 2), strict=True)]
    )
    # Lanes fork anywhere near the end, and grow past a tile's edge.
    tips = [
        rng.integers(len(one) - 4, len(one), lanes).tolist()
        for one, lanes in zip(caches, (1, 2, 5, 3), strict=True)
    ]
    for padding in (0, 2, 0):
        both.step(tips, padding)
        tips = [list(range(len(one) - len(own), len(one))) for one, own in zip(caches, tips, strict=True)]
    for own in both.caches:
        keep_paths([(cache, lanes[-1]) for cache, lanes in zip(own[1:], tips[1:], strict=True)])
        own[0].truncate(5)
    for side in both.sides:
        side.store.hold(4 * first_capacity)
    both.step([[len(one) - 1, len(one)] for one in caches])


def test_a_long_context_is_split_and_no_other_requests_block_is_read(devices):
    both = Both(
        AttentionShape(2, 2, 1, 64, torch.float16, torch.device(devices["target_device"])),
        [2500, 90],
        0.004,
        500,
    )
    paged, (own, other) = both.sides[0], both.caches[0]
    paged.cache[:, :, other.places()] = torch.nan
    both.sides[1].cache[:, :, other.places()] = 0
    both.caches = [caches[:1] for caches in both.caches]
    both.step([[len(own) - 1]])
    assert paged._header[-1] == 20  # jobs


@pytest.mark.parametrize("method", METHODS)
def test_a_pair_decodes_through_it_to_transformers_greedy_text(tiny, devices, method):
    target = build(**ONE_HEAD | {"num_attention_heads": 2, "head_dim": 64}).float()
    narrow = {
        "lookahead": {"window": 2, "ngram": 3, "guesses": 2},
        "tree": {"gamma": 3, "lanes": 2, "epsilon": 0},
    }.get(method, SETTINGS)
    with tiny.engine(target, perturbed(target, 0.01), **devices) as engine:
        setup, before = engine.models.setup, STALLS.copy()
        assert {setup.target_backend, setup.draft_backend} == {"lean paged graphs"}, engine.models.notes
        assert engine.generate(PROMPT, method, 14, **narrow).token_ids == reference(target, PROMPT, 14)
    assert (STALLS - before).keys() == {"cache_growths"}


def test_so_does_a_batch_of_gpt2(tiny, devices):
    target, prompts = (
        build("gpt2", hidden_size=64, num_attention_heads=1, num_hidden_layers=1).float(),
        [PROMPT, [7]],
    )
    with tiny.engine(target, perturbed(target, 0.01), **devices) as engine:
        assert engine.models.setup.target_backend == "hooked paged graphs", engine.models.notes
        found = engine.generate_many(prompts, "specbranch", 8, **SETTINGS)
    assert [one.token_ids for one in found] == [reference(target, prompt, 8) for prompt in prompts]


def test_so_does_a_ragged_batch_with_preemption(tiny, devices, on_gpu):
    if not on_gpu:
        pytest.skip("takes minutes in the interpreter")
    target = build(head_dim=64).float()
    with tiny.engine(target, perturbed(target, 0.01), **devices) as engine:
        assert engine.models.setup.target_backend == "lean paged graphs", engine.models.notes
        check_ragged_batches(engine, target, METHODS)


def does_not_build(*arguments, **options):
    raise RuntimeError("at 3:4:\nno C compiler")


def without_tree_masks(of):
    return lambda rows, table: of(rows, table)._replace(spine=rows.end)


@pytest.mark.parametrize(
    "cause", ["did not build (RuntimeError: no C compiler)", "differed from it by", "is turned off"]
)
def test_if_it_fails_its_check_the_engine_says_so_and_uses_sdpa(tiny, devices, monkeypatch, cause):
    from specbranch.engine.runners.attention import paged

    if devices["target_device"] != devices["draft_device"]:
        pytest.skip("it breaks the kernel in workers that are threads")
    if cause.startswith("did not"):
        monkeypatch.setattr(paged, "launch", does_not_build)
    elif cause.startswith("differed"):
        monkeypatch.setattr(paged._View, "of", without_tree_masks(paged._View.of))
    else:
        monkeypatch.setenv(choosing.SETTING, "sdpa")
    target = build(**ONE_HEAD).float()
    with tiny.engine(target, perturbed(target), **devices) as engine:
        assert engine.models.setup.target_backend == "lean sdpa graphs"
        found = engine.generate(PROMPT, "hedged", 12, **SETTINGS)
    assert found.token_ids == reference(target, PROMPT, 12)
    assert (
        f"The target attends with SDPA, which is slower on a GPU: the paged kernel {cause}" in found.notes[0]
    )


@pytest.mark.parametrize(("query_heads", "kv_heads"), [(32, 8), (28, 4), (4, 4)])
def test_the_check_has_splits_and_a_loop_of_several_tiles_on_any_gpu(
    devices, monkeypatch, query_heads, kv_heads
):
    from specbranch.engine.runners.attention import paged

    split, found = paged.PagedAttention._split, []
    monkeypatch.setattr(paged, "multiprocessors", lambda device: 132)
    monkeypatch.setattr(paged, "launch", lambda *arguments, **options: None)
    monkeypatch.setattr(paged.PagedAttention, "_split", lambda *call: found.append(split(*call)) or found[-1])
    choosing.choose_attention(
        AttentionShape(1, query_heads, kv_heads, 128, torch.bfloat16, torch.device(devices["target_device"]))
    )
    assert any(len(starts) > 1 and starts.step >= 5 * 64 for starts in found)


def test_an_unknown_setting_is_refused(tiny, devices, monkeypatch):
    monkeypatch.setenv(choosing.SETTING, "flash")
    with pytest.raises(InputError, match="SPECBRANCH_ATTENTION should be auto or sdpa"):
        tiny.engine(build(), build(), **devices, stock=True)
