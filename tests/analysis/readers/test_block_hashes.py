import json
from itertools import permutations

import numpy as np
import pytest

from specbranch.analysis import read
from specbranch.analysis.readers.block_hashes import RETENTION_SECONDS
from specbranch.analysis.readers.reading import summary_of
from tests.notes import kinds
from tests.samples import TRACES, written


def trace(folder, *requests):
    """Each request is its second, its prompt's tokens and its hashes. It is in flight for 4 s."""
    rows = (
        {"timestamp": 1000 * at, "input_length": tokens, "output_length": 100, "hash_ids": hashes}
        for at, tokens, hashes in requests
    )
    return read(written(folder, "\n".join(map(json.dumps, rows))))


@pytest.mark.parametrize(
    ("second", "cached", "shared"),
    [
        ((1, 2048, [1, 2, 8, 9]), 1024, 1024),
        ((60, 2048, [1, 2, 8, 9]), 1024, 0),
        ((RETENTION_SECONDS + 5, 2048, [1, 2, 8, 9]), 0, 0),
        ((1, 2048, [1, 8, 3, 9]), 512, 512),
        ((1, 1024, [8, 2]), 0, 0),
        ((1, 1400, [1, 2, 3]), 1400, 1400),
        ((1, 1400, None), 0, 0),
    ],
    ids=["in flight", "ended", "forgotten", "after a gap", "another start", "repeated", "no hashes"],
)
def test_leading_blocks_of_an_earlier_request_count(tmp_path, second, cached, shared):
    found = trace(tmp_path, (0, 1400, [1, 2, 3]), second)
    assert found.traffic.prefix_shares * second[1] == pytest.approx(np.array([[0, 0], [cached, shared]]))
    assert found.prefix_hit_rate == pytest.approx(cached / (1400 + second[1]))
    assert f"{found.prefix_hit_rate:.1%} of the prompts" in summary_of(found)[1]


def test_a_block_stays_while_it_is_used(tmp_path):
    found = trace(tmp_path, *((0.9 * RETENTION_SECONDS * n, 1024, [0, n + 1]) for n in range(4)))
    assert found.traffic.prefix_shares[:, 0].tolist() == [0, 0.5, 0.5, 0.5]


def test_the_order_of_rows_does_not_matter_even_among_equals(tmp_path):
    requests = [(0, 1024, [1, 2]), (0, 1024, [1, 3]), (0, 1024, [4, 5]), (9, 1024, [4, 5])]
    for order in permutations(requests):
        assert trace(tmp_path, *order).traffic.prefix_shares.tolist() == [[0, 0], [0.5, 0.5], [0, 0], [1, 0]]


def test_hashes_in_a_table(tmp_path):
    text = 'timestamp,input_length,output_length,Hash IDs\n0,1024,9,"[1, 2]"\n1000,1024,9,1 3\n'
    assert read(written(tmp_path, text)).prefix_hit_rate == 0.25


def test_no_shares_without_hashes_of_our_block_size(tmp_path):
    small = trace(tmp_path, (0, 64, [1, 2, 3, 4]), (1, 64, [1, 2, 3, 5]))
    assert kinds(small.notes) == [("hashes_not_used", "warning")]
    assert small.notes[0].remedy == ("prefix_hit_rate",)
    for found in (small, read(written(tmp_path, TRACES["Vidur trace"]))):
        assert found.prefix_hit_rate is None and found.traffic.prefix_shares is None
