"""One deployment in words: its GPUs, its decoding, its prices and its commands."""

from ...sim.methods.lookup import plain_name
from ...sim.methods.sps import Sps
from ...sim.serving import ServingMetrics
from ...sim.support.numbers import counted, rounded
from ..capacity.choice import Choice
from ..scenario.drafters import brief_label, draft_label
from ..scenario.engines import unvalidated_caveat

COST_SOURCES = {
    "roofline": "public runs of other set-ups",
    "calibration": "your runs",
    "scaled": "public runs, scaled to a set-up that you ran",
    "profile": "a profile",
}


def hardware(choice: Choice) -> str:
    own = f" + {choice.draft_gpus} for the draft" if choice.draft_gpus else ""
    pools = f"{counted(choice.replicas, 'replica')} of {choice.tp}{own}{with_ranks(choice.dp_attention)}"
    if choice.prefill_replicas:
        prefill = (
            f"{choice.prefill_replicas:,} of {choice.prefill_tp}{with_ranks(choice.prefill_dp_attention)}"
        )
        pools += f" to decode, and {prefill} to prefill"
    if choice.dp_attention > 1 and (choice.prefill_dp_attention or 1) > 1:
        pools = f"{pools.replace(with_ranks(2), '')}, all{with_ranks(2)}"
    return f"{choice.gpus:,} × {choice.gpu} ({pools})"


def with_ranks(ranks: int | None) -> str:
    return " with data-parallel attention" if (ranks or 1) > 1 else ""


def brief_hardware(choice: Choice) -> str:
    """For a table's cell."""
    layout = ["DP attention"] if choice.dp_attention > 1 else []
    layout += ["separate prefill"] if choice.prefill_replicas else []
    return ", ".join([f"{choice.gpus:,} × {choice.gpu}", *layout])


def decoding(choice: Choice, is_brief: bool = False) -> str:
    if choice.method == "ar":
        return "no speculation"
    label = choice.draft and (
        brief_label(choice.draft, choice.drafter) if is_brief else draft_label(choice.draft)
    )
    settings = choice.settings.replace("γ=", "draft length ")
    if choice.on_miss == "redraft":
        settings += ", redrafting"
    if choice.gamma_by_batch:
        settings = f"draft length by load, up to {choice.gamma}"
    if is_brief and choice.method == Sps.name:
        return f"{label} ({settings})"
    return f"{plain_name(choice.method)}{f' with {label}' if label else ''} ({settings})"


def availability(choice: Choice) -> str:
    if choice.deployable:
        return f"deployable in {choice.runs_in}"
    caveat = f"; {unvalidated_caveat()}" if choice.metrics.peak_batch > 1 else ""
    return f"only in specbranch's own engine{caveat}"


def offer(choice: Choice) -> str:
    return f"{hardware(choice)} at ${choice.price_per_hour:,.2f} an hour"


def dollars(price: float) -> str:
    """Of a million tokens, which may cost under a cent."""
    return f"{price:,.2f}" if price >= 0.1 else rounded(price, 2)


def token_prices(metrics: ServingMetrics) -> str:
    return (
        f"A million output tokens cost ${dollars(metrics.cost_per_million_tokens)}, and a million of all "
        f"tokens ${dollars(metrics.cost_per_million_all_tokens)}."
    )


def starts(choice: Choice) -> dict[str, str]:
    """Its commands, by what each starts."""
    found = {
        "a prefill replica": choice.prefill_command,
        "a decode replica" if choice.prefill_replicas else "a replica": choice.command,
        "the router": choice.router_command,
    }
    return {name: command for name, command in found.items() if command}
