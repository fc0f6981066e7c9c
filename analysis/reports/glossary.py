"""The terms of the pages and reports, each explained for someone who has not read the paper."""

import inspect
import re
from collections.abc import Iterator
from functools import cache

from ...sim.methods.table import BUILT_IN, METHODS
from ..prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE

PAPER = "https://arxiv.org/abs/2506.01979"
LEFT_OUT = "our forecast"
TERMS = {
    "target": "The model that you serve, and whose text you get.",
    "draft length": "How many tokens are guessed ahead in a round, at most. Its symbol is γ.",
    "round": "One pass of the target, with the drafting that goes with it.",
    **{BUILT_IN[name].plain_name: inspect.getdoc(BUILT_IN[name]) or "" for name in METHODS[1:]},
    "EAGLE-3": "A small extra layer, trained for one target, that drafts from the target's own states.",
    "DFlash": "A small extra network, trained for one target, that drafts a whole block in one pass.",
    "DSpark": "Like DFlash, it drafts a whole block in one pass.",
    "MTP": "Multi-token prediction: a layer for drafting that some targets come with.",
    "n-gram look-up": "It drafts by copying what followed the same words earlier in the request.",
    "suffix decoding": "Like n-gram look-up, but it also copies from earlier answers.",
    "acceptance": "How often the target agrees with a draft token.",
    "kind of traffic": "What your users ask for. Code and mathematics are easier to guess than prose.",
    "temperature": "How freely the target picks its tokens. The higher it is, the fewer guesses pass.",
    "α": "The chance that a draft token is accepted, given that those before it were.",
    "γ": "The draft length.",
    "c": "How many times as long a pass of the target takes as a step of the draft.",
    "lanes": "Continuations that the draft writes side by side. Of a tree, the most tokens at each depth.",
    "k_max": "The most continuations that SpecBranch forks.",
    "ε": "The draft stops where its confidence is below this. A tree grows no branch that is less likely.",
    "verified_tokens": "A grown tree is pruned to so many tokens, its root included, before it is verified.",
    "λ": "The higher it is, the sooner AdaEDL stops.",
    "restart": "The draft length just after a rejection.",
    "W": "With N and G: how far ahead Lookahead guesses, and how long and how many its guesses are.",
    "H-RAD": "SpecBranch's small network that predicts whether none, some or all of the next tokens pass.",
    "theory": "An exact formula in α and c, as if checking several tokens cost no more than checking one.",
    "closed form": "An exact formula in α and c at unit costs. For SpecBranch it has one lane and no H-RAD.",
    "Theorem 1": "The SpecBranch paper's approximate formula, for a draft that works beside the target.",
    "unit costs": "A draft step takes 1 and a target pass takes c, however many tokens they handle.",
    LEFT_OUT: "Given the run's acceptance, from GPU costs that were fitted without this set-up.",
    "forecast": "Simulated beforehand, from timed passes and from other prompts than these.",
    "replay": "Simulated afterwards, from these very prompts and from passes timed beside the runs.",
    "published run": "The speedup over no speculation that the source reports. We did not measure it.",
    "90% interval": "The range that should hold the real figure 9 times in 10.",
    AS_THE_PAPER_COUNTS: (
        "Against no speculation on the target's own devices, as in the SpecBranch paper. The draft's device "
        "is free. On a CPU, each model has cores of its own, and each method its best settings for that."
    ),
    ON_EQUAL_HARDWARE: (
        "Against no speculation that is given the same hardware. With an extra GPU for the draft, it is the "
        "speedup for each GPU. On a CPU, no speculation gets all the cores. Methods are ranked by this."
    ),
    "parallel method": "One whose draft works on while the target verifies, on a device of its own.",
    "serial method": "One whose draft and target take turns, and so can share a device.",
    "scripted acceptance": (
        "The models have random weights. Every pass is run and timed, but a script with an assumed α decides "
        "which draft tokens are accepted."
    ),
    "noise floor": "The speedup that no speculation shows over itself, when it is timed twice.",
    "rolled back": "Drafted, and then thrown away because an earlier token was rejected.",
    "cache upkeep": "Time spent on cutting rejected tokens out of the models' caches.",
    "in doubt": "The source reports more gain over its baseline than speculation alone can give.",
    "replica": "One copy of the server, on its own GPUs.",
    "data-parallel attention": "Each GPU serves its own requests, and all share the model's experts.",
    "DP attention": "Data-parallel attention.",
    "prefill": "Reading a prompt, before the first token of its answer. Writing the answer is decoding.",
    "prefix cache": "It keeps what was computed for a prompt, for later prompts that begin the same way.",
    "time to first token": "TTFT: from sending a request to the first token of its answer.",
    "time per token": "TPOT: an answer's time after its first token ÷ its other tokens.",
    "TTFT": "Time to first token.",
    "TPOT": "Time per output token, after the first.",
    "p99": "The tail: 99 requests in 100 are at least this fast.",
    "typical /": "The median request, and then the tail.",
    "margin": "The share of the tightest limit that is left unused.",
    "burstiness": "The shape of the gaps between requests. 1 is random (Poisson), and less is burstier.",
    "goodput": "Requests a second that meet every limit of the objective.",
    "KV cache": "The keys and values that the models keep for each token.",
    "preempted": "Per request, how often one loses its cache for want of room, and is read again.",
    "extrapolated": "Whether the figures rest on loads, lengths or hardware that no measurement covers.",
    "draft acceptance rate": "Accepted ÷ verified draft tokens, which vLLM calls the acceptance rate.",
    "mean accepted length": "The tokens that are written between two rejections that stall the draft.",
    "rollback rate": "The share of drafted tokens that were thrown away.",
    "utilization": "Busy time ÷ all time.",
}


@cache
def term_pattern(terms: tuple[str, ...] = tuple(TERMS)) -> re.Pattern[str]:
    """The longest term wins, and may open a sentence. JavaScript must be able to read it too."""
    spellings = sorted({*terms, *map(capitalized, terms)}, key=lambda one: (-len(one), one))
    escaped = (re.sub(r"[.*+?^$(){}|[\]\\/]", r"\\\g<0>", one) for one in spellings)
    # Not within a word, a flag, a path or a file's name.
    return re.compile(rf"(?<![\w/.'-])({'|'.join(escaped)})s?(?![\w-]|[./]\w)")


def with_terms(text: str) -> Iterator[tuple[str, str | None]]:
    """All of the text in pieces, each with the term that it is, if any."""
    end = 0
    for found in term_pattern().finditer(text):
        yield text[end : found.start()], None
        yield found[0], found[1] if found[1] in TERMS else found[1][0].lower() + found[1][1:]
        end = found.end()
    yield text[end:], None


def capitalized(text: str) -> str:
    """Symbols stay as they are."""
    return text[0].upper() + text[1:] if re.match(r"[a-z]{2}", text) else text
