"""The map's sentences follow from its rows."""

import re
from collections import Counter
from itertools import product

import pytest

from specbranch.analysis.prediction.contest import ContestCell, Entry
from specbranch.analysis.prediction.contest_map import shipped_cells
from specbranch.analysis.reports import contest_words as words
from specbranch.analysis.reports.contest_figure import contest_figure


def match(speed, target="A", gpu="H100", load=1):
    """Against 100 tokens a second, with noise that explains 3%."""
    parallel = Entry("specbranch", "model", "D", 2, 1, speed, 0.009, 1, 4, 3.0, 2.0)
    serial = Entry("tree", "model", "D", 4, 0, 100, 0.012, 1, 4, 2.5, 2.5)
    best = {"specbranch": parallel, "any": serial}
    return ContestCell(target=target, draft="D", gpu=gpu, load=load, alpha=0.8, best=best).match(
        "specbranch", "any"
    )


def headline(*matches):
    return " ".join(words.headline(matches, "specbranch", "any"))


@pytest.mark.parametrize(
    ("speed", "outcome"), [(103.1, "win"), (102.9, "tie"), (97.1, "tie"), (96.9, "loss")]
)
def test_a_lead_within_noise_is_no_win(speed, outcome):
    assert match(speed).outcome == outcome


def test_the_headline_changes_with_the_rows():
    losses = [match(80)] * 8
    assert "in 0 of 9 simulated cases, so its region is empty" in headline(*losses, match(100.5))
    assert "SpecBranch loses 8, and 1 is within noise" in headline(*losses, match(100.5))
    assert "in 1 of 9 simulated cases, so its region is small" in headline(*losses, match(120))
    wins = [match(120), match(105, "Qwen/Qwen3-32B", load=4), match(104, gpu="B200", load=4)]
    found = headline(*losses, *wins)
    assert "in 3 of 11 simulated cases, so its region is under half" in found
    assert "2 at a load of 4 and 1 at a load of 1" in found and "2 on H100 and 1 on B200" in found
    assert "more than 10% in 1." in found and "In 2 of its wins, the target has no known head" in found
    assert "at least half" in headline(*wins, match(80))


def test_the_best_cases_are_of_different_targets_and_a_miss_is_called_one():
    matches = [match(110), match(130, load=4), match(70, "B"), match(90, "C"), match(105, "D")]
    best = words.best_cases(matches)
    assert [one.parallel.speed for one in best] == [130, 105, 90]
    first, _, last = map(words.case_sentences, best)
    assert "30.0% more" in first and "10.0% less" in last and "simulated" in first
    assert "3.00× as the paper counts and 2.00× on equal hardware" in first


@pytest.mark.parametrize(("challenger", "rival"), list(product(words.CHALLENGERS, words.RIVALS)))
def test_the_shipped_headline_table_and_charts_agree(challenger, rival):
    matches = [one.match(challenger, rival) for one in shipped_cells()]
    rows = words.case_table(matches)
    counts = Counter(row["outcome"] for row in rows)
    text = " ".join(words.headline(matches, challenger, rival))
    said = re.search(r"in (\d+) of (\d+) .* loses (\d+), and (\d+) ", text).groups()
    assert list(map(int, said)) == [
        counts["parallel wins"],
        len(rows),
        counts["serial wins"],
        counts["within noise"],
    ]
    summary = next(row for row in words.rival_table(shipped_cells()) if words.RIVALS[rival] in row.values())
    assert summary[f"{words.CHALLENGERS[challenger]} wins"] == f"{said[0]} of {said[1]}"
    drawn = Counter()
    for gpu in {row["GPU"] for row in rows}:
        drawn.update({bars.name: len(bars.x) for bars in contest_figure(matches, gpu).data})
    assert drawn == counts
