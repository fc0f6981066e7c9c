import csv
from pathlib import Path

import pytest

from specbranch.analysis import predict
from specbranch.analysis.paper.published import fit_alpha, load_paper, reproduce
from specbranch.sim import InputError, theory

SOURCE = Path(__file__).parents[4] / "shared" / "data" / "published" / "specbranch.csv"


@pytest.mark.parametrize(("alpha", "c"), [(0.0, 4), (0.55, 10), (0.9, 4.6), (0.3, 4.9), (1.0, 5)])
def test_the_fit_inverts_pearls_closed_form(alpha, c):
    best = max(theory.pearl_speedup(alpha, gamma, c) for gamma in range(1, 30))
    assert fit_alpha(best, c) == pytest.approx(alpha, abs=1e-6)


def test_a_speedup_above_c_cannot_be_fitted():
    with pytest.raises(InputError, match=r"at least 3\.39"):
        reproduce(load_paper().pairs[2], 3)


def test_c_follows_from_the_models_shapes():
    small, larger, _, llama = load_paper().pairs
    assert larger.latency_ratio > small.latency_ratio  # the same draft, and a larger target
    # Overheads weigh more in a small model, so c stays below the ratio of the sizes.
    assert max(llama.pearl.values()) < llama.latency_ratio < 70.6 / 8.03 * 1.05
    # Python launches a draft layer by layer, and this one has half as many.
    smaller = llama.model_copy(update={"draft_model": "Llama-3.2-1B"})
    assert smaller.latency_ratio == pytest.approx(2 * llama.latency_ratio, rel=0.1)
    (found,) = reproduce(llama.model_copy(update={"pearl": {"GSM8K": 3.35}}))
    assert found.latency_ratio == llama.latency_ratio


def test_the_prediction_never_reads_the_figure_that_it_predicts():
    pair = load_paper().pairs[0].model_copy(update={"pearl": {"GSM8K": 1.86}})
    (one,), (other,) = reproduce(pair), reproduce(pair.model_copy(update={"specbranch": {"GSM8K": 9.0}}))
    assert one.predicted == other.predicted
    assert other.error == pytest.approx(one.predicted / 9 - 1)


def test_the_command_beside_a_figure_gives_that_figure():
    (one,) = reproduce(load_paper().pairs[0].model_copy(update={"pearl": {"GSM8K": 1.86}}))
    assert one.command.endswith("--method specbranch --k-max 6 --tokens 50000")
    (again,) = predict(one.alpha, one.latency_ratio, method="specbranch", k_max=6, tokens=50_000).results
    assert again.speedup == one.predicted


@pytest.mark.skipif(not SOURCE.exists(), reason="needs the table that the figures are quoted from")
def test_the_quoted_figures_are_the_published_ones():
    _, *rows = csv.reader(SOURCE.read_text().splitlines())
    assert [(*row[:3], *map(float, row[3:])) for row in rows] == [
        (pair.draft, pair.target, task, pair.pearl[task], pair.specbranch[task])
        for pair in load_paper().pairs
        for task in pair.pearl
    ]
