"""What data-parallel attention and separate pools change of the kernels' times."""

from .constants import LayoutFactors
from .demand import Demand

_WITH_RANKS = {
    "exchange_floors": ("link_floors",),
    "exchanging": ("sent", "routed"),
    "reading": ("read",),
    "computing": ("computed", "head_computed", "activations"),
    "expert_reading": ("experts_read",),
    "expert_computing": ("experts_computed",),
    "latent_reading": ("cached", "windowed"),
    "prompt_attention": ("pair", "window_pair", "prefilled"),
}
_OF_POOLS = (*(term for terms in _WITH_RANKS.values() for term in terms), "floors", "quantized_floors")


def in_layout(demand: Demand, factors: LayoutFactors, prefills: float, decodes: float) -> Demand:
    """`prefills` or `decodes` is 1 in a pool that does nothing else. It works on arrays too."""
    has_ranks, pool = demand.ranks > 1, factors.prefill_pool**prefills * factors.decode_pool**decodes
    factors = factors._replace(latent_reading=factors.latent_reading**demand.has_latents)
    terms = {term: getattr(demand, term) * pool for term in (*_OF_POOLS, "expert_floors")}
    for name, own in _WITH_RANKS.items():
        terms |= {term: terms[term] * getattr(factors, name) ** has_ranks for term in own}
    # Verified tokens attend with the kernel for decoding, and are counted in a prompt's pairs.
    verified = demand.verified_pairs * (factors.latent_reading / factors.prompt_attention) ** has_ranks
    return demand._replace(**terms, verified_pairs=verified)
