"""What imported files add to the options of `predict`."""

from ...sim.profiles.store import load_pair
from ...sim.support.errors import InputError
from ...sim.support.notes import remark, warning
from ..estimate.server import gpu_in_files
from ..estimate.sources import Sources
from ..readers.observed import Observed
from ..readers.statistics import LOOK_UP
from .options import PredictOptions


def with_target(options: PredictOptions, sources: Sources) -> PredictOptions:
    """For a question that gives no costs, the target and the GPU of the files."""
    if options.target or options.pair or options.latency_ratio is not None:
        return options
    if not (target := sources.named_target(options.draft)):
        return options
    sources.files.notes.append(
        remark("target_from_files", f"The target is {target}, as in the imported files.")
    )
    gpu = options.gpu or gpu_in_files(target, sources, sources.files.notes)
    return options.model_copy(update={"target": target, "gpu": gpu})


def with_alpha(options: PredictOptions, sources: Sources, gamma: int | None) -> PredictOptions:
    """Without a target: α and the prompt's length, from the files where they were not given."""
    evidence, notes, target = sources.files, sources.files.notes, None
    alpha, prompt_tokens, pair = options.alpha, options.prompt_tokens, options.pair
    draft = options.draft or (LOOK_UP if LOOK_UP in options.drafter and evidence.answers else None)
    if pair and evidence.setups:
        setup = load_pair(pair).profile.setup
        target, draft = setup.target, draft or setup.draft
    else:
        sources.named_target(draft)  # which refuses several
    notes += evidence.unused([(target, draft)]) if draft else []
    observed = evidence.acceptance_of(target, draft) if alpha is None else []
    answered = evidence.answered_by(target, draft) if draft else evidence.answered(target)
    if alpha is None and answered and (draft or answered[0].drafter == "model"):
        tally = answered[0].nearest(gamma)
        # As for a log, it is the one α at every position that gives these tokens a round.
        observed = [Observed.of(tally.gamma, 1 + sum(tally.position_rates), tally.rounds, (), draft)]
    if observed:
        nearest = min(observed, key=lambda one: (abs(one.gamma - (gamma or one.gamma)), -one.rounds))
        alpha = nearest.alpha
        text = f"{nearest.tokens_per_round:.2f} tokens a round at γ = {nearest.gamma}"
        notes.append(remark("alpha_from_files", f"α = {alpha:.3f} is imported: {text}."))
        if pair is options.latency_ratio is None and LOOK_UP not in options.drafter:
            raise InputError(
                f"The files give α = {alpha:.3f}, but name no model, so the draft's cost is unknown. Add "
                "--target and --gpu, or --latency-ratio."
            )
    elif evidence.setups or draft:
        if alpha is None and not pair:
            raise InputError(f"No imported file gives the acceptance of {draft or 'a draft'}. Give --alpha.")
        notes.append(warning("not_used", "No acceptance was taken from the imported statistics."))
    if evidence.trace and pair and prompt_tokens is None:
        prompt_tokens = round(evidence.trace.mean_input_tokens)
        text = f"Prompts have the trace's mean of {prompt_tokens:,} tokens. `plan` also takes its load."
        notes.append(remark("input_tokens", text))
    elif evidence.trace:
        text = "A trace sets only the prompt length of a pair, so it changed nothing. `plan` takes its load."
        notes.append(warning("not_used", text))
    return options.model_copy(update={"alpha": alpha, "prompt_tokens": prompt_tokens})
