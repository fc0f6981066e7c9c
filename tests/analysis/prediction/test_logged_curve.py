import random

import pytest

from specbranch.analysis import predict
from specbranch.analysis.readers.answers.summary import AnswerAcceptance, DraftAcceptance
from specbranch.sim.acceptance.logged import GAMMAS, tally
from tests.samples import written


@pytest.mark.parametrize("gamma", [3, 16, 24])
def test_look_up_gains_no_more_than_a_replay_of_the_answers(tmp_path, gamma):
    """Matches are rare and long, so most rounds at a low γ are the later parts of one."""
    draw, answers = random.Random(0), [[] for _ in range(40)]
    for answer in answers:
        while len(answer) < 300:
            run = draw.choices([0, 1, 3, 9, 14], [80, 8, 4, 5, 3])[0]
            answer += [(32, left) for left in range(run, -1, -1)]
    curve = DraftAcceptance(drafter="ngram", draft="ngram", by_gamma=[tally(answers, one) for one in GAMMAS])
    result = AnswerAcceptance(
        target="Qwen/Qwen3-8B",
        engine="vllm",
        requests=len(answers),
        mean_input_tokens=100,
        mean_output_tokens=300,
        drafts=[curve],
        notes=[],
    )
    path = written(tmp_path, result.model_dump_json())
    found = predict(imports=path, drafter="ngram", gpu="H100", method="sps", gamma=gamma).results[-1]
    assert found.tokens_per_round == pytest.approx(tally(answers, gamma).tokens_per_round, rel=0.05)
