"""`acceptance`: how much a drafter would have got right of the answers that a server has already given."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np

from ...sim.acceptance.logged import GAMMAS, Exchange, Proposals, of_look_up, of_matches, tally
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark, warning
from ...sim.support.progress import Progress, silent
from ...sim.support.threads import side_by_side
from ...sim.support.validated import require_seed, require_whole
from ..options import OWN_ENGINE, engine_named
from ..outputs import Output, sealed_json
from ..readers.answers.logs import read_exchanges
from ..readers.answers.summary import AnswerAcceptance, DraftAcceptance
from ..readers.statistics import LOOK_UP
from ..scenario.catalogs import full_name, require_target

DEFAULT_LIMIT = 500
_FEW = 30  # answers
_WHOLE = 0.8  # two counts of one text differ by less, through special tokens and the tokenizer


def acceptance(
    log: str | Path,
    target: str | Path,
    draft: str | Path | None = None,
    out: str | Path | None = None,
    *,
    tokenizer: str | Path | None = None,
    engine: str = OWN_ENGINE,
    limit: int = DEFAULT_LIMIT,
    raw: bool = False,
    device: str = "cpu",
    dtype: str | None = None,
    seed: int = 0,
    trust_remote_code: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> AnswerAcceptance:
    """That of n-gram look-up, and of `draft`, on up to `limit` of the log's answers, drawn at random.

    Of the `target` only the tokenizer is read, or that of `tokenizer` in its place. Look-up follows the rule
    of the `engine`. `raw` skips the chat template. `predict` and `plan` import the file `out`. Without
    `overwrite`, it replaces only an earlier result that has no edits.
    """
    require_whole("limit", limit, 1, 1_000_000)
    require_seed(seed)
    if (rule := engine_named(engine)) not in (OWN_ENGINE, "vllm"):
        raise InputError(f"Look-up can follow the rule of {OWN_ENGINE} or of vllm, and not of {engine!r}.")
    inputs, notes = [log, target, draft, tokenizer], list[Note]()
    output = None if out is None else Output.checked(out, "acceptance", overwrite, inputs)
    exchanges = _sample(read_exchanges(Path(log).expanduser(), notes), limit, seed, notes)
    target, draft = full_name(str(target), notes), None if draft is None else full_name(str(draft), notes)
    require_target(target)
    from ...engine.measure.logged_answers import draft_reader, tokenizer_of, tokens_of  # which load torch

    splitter = tokenizer_of(tokenizer or target, draft, trust_remote_code)
    texts = side_by_side(lambda one: tokens_of(one, splitter, raw), exchanges)
    drafts = [_tallied("ngram", LOOK_UP, [of_look_up(*text, rule == "vllm") for text in texts])]
    if draft:
        with draft_reader(draft, device, dtype, trust_remote_code) as reader:
            matches = list[list[bool]]()
            for text in texts:
                progress("Reading the answers", len(matches), len(texts))
                matches.append(reader(*text))
            progress("Reading the answers", len(texts), len(texts))
        if cut := sum(len(read) < len(answer) for read, (_, answer) in zip(matches, texts, strict=True)):
            said = f"{cut:,} requests are longer than the draft's context, and count only up to there."
            notes.append(warning("beyond_context", said))
        drafts.insert(0, _tallied("model", draft, list(map(of_matches, matches))))
    if len(texts) < _FEW:
        said = f"Acceptance differs much from answer to answer, and these are only {len(texts)}."
        notes.append(warning("few_answers", said))
    prompts = [_length(prompt, one.input_tokens) for one, (prompt, _) in zip(exchanges, texts, strict=True)]
    answers = [_length(answer, one.output_tokens) for one, (_, answer) in zip(exchanges, texts, strict=True)]
    if (shown := sum(len(answer) for _, answer in texts) / sum(answers)) < _WHOLE:
        said = (
            f"The log's text has {shown:.0%} of the tokens that its server wrote, as when reasoning is "
            "hidden. The answers' length counts all of them, and the acceptance is that of the text."
        )
        notes.append(warning("hidden_tokens", said))
    found = AnswerAcceptance(
        target=target,
        engine=rule,
        requests=len(texts),
        mean_input_tokens=fmean(prompts),
        mean_output_tokens=fmean(answers),
        drafts=drafts,
        notes=notes,
    )
    if output:
        output.write(sealed_json("acceptance", found))
    return found


def _sample(exchanges: Sequence[Exchange], limit: int, seed: int, notes: list[Note]) -> Sequence[Exchange]:
    if len(exchanges) <= limit:
        return exchanges
    text = f"{limit:,} of the {len(exchanges):,} answers were drawn at random. A higher limit takes more."
    notes.append(remark("answers_sampled", text, "limit"))
    return [exchanges[at] for at in np.random.default_rng(seed).choice(len(exchanges), limit, replace=False)]


def _length(tokens: Sequence[int], logged: int) -> int:
    """The server's count has what the log's text lacks, but some servers leave the reasoning out of it."""
    return logged if logged >= _WHOLE * len(tokens) else len(tokens)


def _tallied(drafter: Literal["model", "ngram"], draft: str, answers: Sequence[Proposals]) -> DraftAcceptance:
    if all(len(one) < 2 for one in answers):
        raise InputError(f"No answer has a second token that {draft} could draft. Use longer answers.")
    return DraftAcceptance(drafter=drafter, draft=draft, by_gamma=[tally(answers, gamma) for gamma in GAMMAS])
