"""Acceptance from a log of answers as text, against the engine's own rounds as it wrote them.

python -m benchmarks.loop.logged PROMPTS
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.loop.served import PAIR
from specbranch.analysis import acceptance, read_prompts
from specbranch.engine import Engine

# Fixed before any result was seen.
PROMPTS, NEW_TOKENS, GAMMA = 32, 96, 4


def compared(
    pair: dict[str, str], drafter: str, prompts: list[str], new_tokens: int, gamma: int
) -> dict[str, list[float]]:
    """Each figure from the log, and then from the engine."""
    with Engine(**pair, drafter=drafter) as engine:
        answers = engine.generate_many(prompts, "sps", new_tokens, gamma=gamma)
    records = [
        {
            "prompt": prompt,
            "answer": one.text,
            "finish_reason": "stop" if one.finish_reason == "end_token" else "length",
        }
        for prompt, one in zip(prompts, answers, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "log.jsonl")).write_text("\n".join(map(json.dumps, records)))
        found = acceptance(log, pair["target"], pair["draft"] if drafter == "model" else None)
    tally = found.drafts[0].nearest(gamma)
    rounds = [one for answer in answers for one in answer.run.rounds]
    accepted, tokens = (
        sum(getattr(one.outcome, name) for one in rounds) for name in ("accepted", "committed")
    )
    drafted = sum(one.plan.trunk for one in rounds)
    return {
        "tokens_per_round": [tally.tokens_per_round, tokens / len(rounds)],
        "draft_acceptance_rate": [tally.accepted_tokens / tally.draft_tokens, accepted / drafted],
    }


if __name__ == "__main__":
    texts = read_prompts(sys.argv[1])[:PROMPTS]
    text = json.dumps(
        {one: compared(PAIR, one, texts, NEW_TOKENS, GAMMA) for one in ("model", "ngram")}, indent=1
    )
    Path(__file__).with_suffix(".json").write_text(text + "\n")
    print(text)
