"""A plan in sentences."""

from statistics import fmean
from typing import Any

from ...sim.costs.model_catalog import short_name
from ...sim.serving import Objective
from ...sim.support.numbers import counted, rounded
from ..capacity.answer import BreakEven, Plan, Shortfall
from ..capacity.by_load import ByLoad
from ..capacity.choice import Choice
from ..capacity.day import Day
from ..capacity.separation import Separation
from ..capacity.trial import at_rate
from ..estimate.outlook import LIKELY
from ..options import OWN_ENGINE
from .deployment_words import COST_SOURCES, availability, decoding, hardware, offer, token_prices, with_ranks
from .gpu_verdict import chance_in_words, is_assumed_head
from .job_words import job_shortfall, job_verdict

LATENCY_NAMES = {"ttft": "time to first token", "tpot": "time per token", "e2e": "end-to-end latency"}
_NOTICEABLE_HITS = 0.02
_UNTRIED = {
    "no_method": "no other method was asked for",
    "no_room": "no draft can run beside the target on these GPUs, in this engine, with these methods",
}


def worded(plan: Plan) -> Plan:
    """With its verdict, and the sentence of each part."""
    day, lengths, even = plan.day, plan.by_load, plan.break_even
    drawn: dict[str, Any] = dict(plan) | {"speculating": even and even.deployment}
    curves = [
        one.model_copy(update={"deployment": f"{decoding(drawn[one.role])}; {hardware(drawn[one.role])}"})
        for one in plan.curves
    ]
    pools = plan.separation
    parts = {
        "separation": pools and pools.model_copy(update={"sentence": _separation_sentence(pools, plan)}),
        "day": day and day.model_copy(update={"sentence": _day_sentence(day)}),
        "by_load": lengths and lengths.model_copy(update={"sentence": _lengths_sentence(lengths, plan)}),
        "break_even": even and even.model_copy(update={"sentence": _break_even_sentence(even, plan)}),
    }
    return plan.model_copy(
        update=parts | {"verdict": " ".join(filter(None, _verdict(plan))), "curves": curves}
    )


def describe_objective(objective: Objective) -> str:
    limits = (f"{LATENCY_NAMES[name]} ≤ {rounded(limit, 6)} ms" for name, limit in objective.limits.items())
    return f"p{objective.percentile:g} {' and '.join(limits)}"


def _verdict(plan: Plan) -> list[str]:
    """It leads with what can be deployed."""
    reason, best = _UNTRIED.get(plan.untried or ""), plan.best
    untried = f"Speculation was not evaluated: {reason}." if reason else ""
    if plan.shortfall:
        return [_shortfall(plan.shortfall, plan), "" if plan.shortfall.binding == "memory" else untried]
    if plan.question.requests:
        return [untried, *job_verdict(plan), _counted_on(plan.leader) if plan.leader else ""]
    if plan.day:
        choice = plan.day.best.deployment
        where = "" if choice.deployable else f"It runs {availability(choice)}."
        grounds = _grounds(choice, plan, "In its busiest hour it")
        return [
            untried,
            _day_sentence(plan.day),
            _day_prices(plan.day),
            _hits(choice, plan),
            *grounds,
            _doubt(choice) if _is_unsure(choice) else "",
            where,
        ]
    assert best
    first = plan.best_in_vllm or best
    sentences = [untried, _advice(first, plan), token_prices(first.metrics), _hits(first, plan)]
    if plan.separation and (first.prefill_replicas or plan.question.separate_prefill):
        sentences.append(_separation_sentence(plan.separation, plan))
    sentences += _grounds(first, plan, "It")
    if first.method == "ar" and plan.sooner:
        gain = 1 - plan.sooner.metrics.e2e_ms.mean / first.metrics.e2e_ms.mean
        sentences.append(
            f"At the same price, {decoding(plan.sooner)} has less to spare, but answers {gain:.0%} sooner "
            "on average."
        )
    if not plan.best_in_vllm:
        sentences.append(f"It runs {availability(best)}. In the serving engine, nothing meets the objective.")
    elif first != best:
        sentences.append(
            f"With {decoding(best)} it would take {offer(best)}, but that runs {availability(best)}."
        )
    return sentences


def _advice(first: Choice, plan: Plan) -> str:
    meets, plain = f"{offer(first)} meets the objective.", plan.without_speculation
    if not plan.speculation_evaluated:
        return f"Without it, {meets}"
    if first.method == "ar" and plan.untried:
        return (
            "n-gram look-up does not pay here, and other drafters were not evaluated: none is known for this "
            f"target. Without speculation, {meets}"
        )
    if first.method == "ar":
        return f"Do not speculate{'' if first == plan.best else f' in {first.runs_in}'}: {meets}"
    if plain is None:
        saving = "and nothing does without speculation"
    elif plain.price_per_hour > first.price_per_hour:
        saving = f"{1 - first.price_per_hour / plain.price_per_hour:.0%} less than without speculation"
    else:
        saving = "which is the price without speculation too, but leaves more to spare"
    outcome = f"{decoding(first)} meets the objective on {offer(first)}, {saving}."
    if not _is_unsure(first):
        once = ", once you have a head" if is_assumed_head(first.draft, plan.notes) else ""
        return f"Speculate{once}: {outcome}"
    fallback = f" Without it, plan for {hardware(plain)}." if plain and plain.gpus != first.gpus else ""
    return f"Speculation may pay, but test it first: {outcome} {_doubt(first)}{fallback}"


def _separation_sentence(found: Separation, plan: Plan) -> str:
    together, separate, saving = found.together, found.separate, found.saving or 0
    if not separate or (together and saving <= 0 and not plan.question.separate_prefill):
        return "Separate prefill servers would save nothing."
    if not together:
        return "With one pool, none of the layouts that were tried meets the objective."
    outcome = f"save {saving:.0%}" if saving > 0 else f"cost {-saving:.0%} more" if saving else "save nothing"
    other = "" if together.draft == separate.draft else f", with {decoding(together)}"
    return f"Separate prefill servers {outcome}: one pool would take {offer(together)}{other}."


def _hits(first: Choice, plan: Plan) -> str:
    """Where they are simulated, and so differ between deployments."""
    rate, plain = first.metrics.prefix_hit_rate, plan.without_speculation
    if not (rate and plan.repeated_share):
        return ""
    sentence = f"The prefix cache holds {rate:.0%} of the prompts' tokens"
    if plain and plain.metrics.prefix_hit_rate > rate + _NOTICEABLE_HITS:
        sentence += f", and {plain.metrics.prefix_hit_rate:.0%} in the deployment without speculation"
    if plan.repeated_share < rate + 2 * _NOTICEABLE_HITS:
        return f"{sentence}."
    remedy = "More --cpu-cache-gib" if first.router == "prefix" else "--router prefix"
    return f"{sentence}, though {plan.repeated_share:.0%} repeat earlier ones. {remedy} may keep more."


def _is_unsure(choice: Choice) -> bool:
    return choice.chance_it_pays is not None and choice.chance_it_pays < LIKELY


def _doubt(choice: Choice) -> str:
    """What it depends on, and the cheapest way to find out."""
    needed, low, high = choice.break_even_length, choice.tokens_per_round_low, choice.tokens_per_round_high
    chance = (
        f"The chance that it answers sooner than no speculation on those GPUs is "
        f"{chance_in_words(choice.chance_it_pays or 0)}."
    )
    if needed and low and high and low < needed < high:
        return (
            f"{chance} Your traffic decides: it pays above {needed:.1f} tokens a round, and may give "
            f"{low:.1f} to {high:.1f}. Serve 50 real requests with this draft, and --import the server's log."
        )
    return (
        f"{chance} Your server's overheads decide: `specbranch suggest` writes the few runs that would tell."
    )


def _counted_on(choice: Choice) -> str:
    cautious, likely = choice.tokens_per_round_cautious, choice.tokens_per_round_likely
    if not (cautious and likely and cautious < likely):
        return ""
    return f"It is sized for a cautious {cautious:.2f} tokens a round, where {likely:.2f} are likely."


def _grounds(choice: Choice, plan: Plan, subject: str) -> list[str]:
    spare = f", and still meets it with {plan.headroom:.0%} more traffic" if plan.headroom else ""
    sentences, source = (
        [f"{subject} stays {choice.margin:.0%} under the tightest limit{spare}.", _counted_on(choice)],
        choice.cost_source,
    )
    if source in ("roofline", "scaled"):
        sentences.append(
            f"This is an estimate from {COST_SOURCES[source]}, so benchmark it first: its mean "
            f"time per token of {rounded(choice.metrics.tpot_ms.mean)} ms has a 90% interval of "
            f"{rounded(choice.mean_tpot_ms_low)} to {rounded(choice.mean_tpot_ms_high)}."
        )
    else:
        beyond = ", and reaches beyond what was measured" if choice.extrapolations else ""
        sentences.append(f"This is calibrated on {COST_SOURCES[source]}{beyond}.")
    return sentences


def _out_of_memory(shortfall: Shortfall, plan: Plan) -> str:
    tokens, remedy = shortfall.longest_request, shortfall.would_hold or "Allow a larger --tp or GPU."
    request = f"a request of {tokens:,} tokens" if tokens else "its longest request"
    if plan.question.kv_cache_tokens:
        return (
            "Memory binds: the weights do not fit on these GPUs, or the given KV cache does not hold "
            f"{request}. Raise --kv-cache-tokens, or leave it out. {remedy}"
        )
    return (
        "Memory binds: none of these GPUs, at the tensor parallelism allowed, holds "
        f"{short_name(plan.target)} and {request}. {remedy}"
    )


def _shortfall(shortfall: Shortfall, plan: Plan) -> str:
    binding, nearest, question = shortfall.binding, shortfall.nearest, plan.question
    if binding == "memory":
        return _out_of_memory(shortfall, plan)
    if question.requests:
        return job_shortfall(shortfall, plan)
    if binding == "max_gpus" and nearest:
        return (
            f"The limit of {question.max_gpus:,} GPUs binds. The objective is met by {decoding(nearest)} on "
            f"{offer(nearest)}."
        )
    if (floor := shortfall.idle_latency_ms) is None:
        return (
            f"The cap of {question.max_concurrency:,} requests in flight binds: no deployment answers fast "
            "enough to carry the load under it. Raise --max-concurrency, or leave it out."
        )
    limit = plan.objective.limits[binding]
    sentence = (
        f"No deployment meets the objective: p{plan.objective.percentile:g} {LATENCY_NAMES[binding]} binds. "
        f"Even with no load, the nearest takes {rounded(floor)} ms against a limit of {rounded(limit, 6)}"
        f"{', which leaves no margin' if floor <= limit else ''}."
    )
    if nearest and (relaxed := shortfall.nearest_objective):
        sentence += (
            f" The nearest objective that can be met is {describe_objective(relaxed)}, by "
            f"{decoding(nearest)} on {hardware(nearest)}."
        )
    return sentence


def _break_even_sentence(even: BreakEven, plan: Plan) -> str:
    choice, limit = even.deployment, "is slower than no speculation at every load"
    if even.load is None:
        limit = "is faster than no speculation at every load that it can carry"
    elif even.load:
        limit = f"stops paying at {rounded(even.load)} {plan.load_unit}. Switch speculation off above that"
    return (
        f"On the same {choice.gpus} × {choice.gpu}, {decoding(choice)} {limit}. At this load it breaks "
        f"even at {even.tokens_per_round:.2f} tokens a round, and is taken to give "
        f"{choice.tokens_per_round_cautious or choice.metrics.tokens_per_round:.2f}.{_saving(even, plan)}"
    )


def _saving(even: BreakEven, plan: Plan) -> str:
    if not (plan.without_speculation and even.deployment.draft):
        return ""
    if even.tokens_per_round_to_save is None:
        return " No acceptance would save a replica."
    longer = (
        "" if even.gamma_to_save == even.deployment.gamma else f", at a draft length of {even.gamma_to_save}"
    )
    return f" It saves a replica from about {even.tokens_per_round_to_save:.2f}{longer}."


def _lengths_sentence(found: ByLoad, plan: Plan) -> str:
    most = max(found.loads, key=lambda one: one.throughput / one.fixed_throughput)
    sentence = (
        f"For a load that changes, follow the batch: {found.gamma_by_batch.describe()}. Against a fixed "
        f"length of {found.fixed_gamma} it gains most with {most.concurrency:,} in flight on a replica, "
        f"{max(0, most.throughput / most.fixed_throughput - 1):.0%} in throughput."
    )
    if behind := [one for one in found.loads if one.throughput * 1.01 < one.throughput_without_speculation]:
        rests = plan.best and plan.best.engine == OWN_ENGINE
        sentence += (
            f" With {behind[0].concurrency:,} in flight, a server without a draft is faster: the draft's "
            f"{'memory stays' if rests else 'memory and upkeep stay'} while it is off."
        )
    return sentence


def _day_prices(day: Day) -> str:
    """Quiet hours leave more of a replica unused than the peak does."""
    peak, price = day.best.deployment, day.best.cost_per_day / 24
    return token_prices(at_rate(peak.metrics, fmean(day.loads), price))


def _range_of(counts: list[int], noun: str) -> str:
    return (
        f"{min(counts):,} to {max(counts):,} {noun}s"
        if min(counts) < max(counts)
        else counted(max(counts), noun)
    )


def _day_sentence(day: Day) -> str:
    best, fixed = day.best, day.fixed_length
    choice, most, prefill = best.deployment, max(best.replicas_by_hour), ""
    replicas = _range_of(best.replicas_by_hour, "decode replica" if choice.prefill_replicas else "replica")
    if choice.prefill_replicas:
        prefill = f" and {_range_of(best.prefill_replicas_by_hour, 'prefill replica')} of {choice.prefill_tp}"
    advice = (
        "Do not speculate"
        if choice.method == "ar"
        else f"{'Test' if _is_unsure(choice) else 'Use'} {decoding(choice)}"
    )
    sentence = (
        f"{advice if fixed or choice.gamma else 'Without speculation'}: {replicas} of "
        f"{choice.tp + choice.draft_gpus} × {choice.gpu}{with_ranks(choice.dp_attention)}{prefill} "
        f"{'meets' if most == 1 and not prefill else 'meet'} the objective all day, "
        f"for ${best.cost_per_day:,.2f}."
    )
    others = {
        f"with the best fixed draft length ({fixed and fixed.deployment.gamma})": fixed,
        "without speculation": day.without_speculation,
    }
    savings = [
        f"{1 - best.cost_per_day / other.cost_per_day:.0%} less than {name}"
        if other.cost_per_day > best.cost_per_day
        else f"the same as {name}"
        for name, other in others.items()
        if other and other.deployment != choice
    ]
    return f"{sentence} That is {', and '.join(savings)}." if savings else sentence
