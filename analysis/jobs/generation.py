"""`generate`: decode one prompt with a pair."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...sim.acceptance.recorded import UNLIMITED
from ...sim.methods.keywords import choices_for, split_settings, takes_settings
from ...sim.methods.lookup import MethodLike, method_named, parse_decoder
from ...sim.sampling import Sampling
from ...sim.support.progress import Progress, silent
from ...sim.support.validated import require_seed, require_whole
from .engines import open_engine, require_draft

if TYPE_CHECKING:
    from ...engine import Generation
    from ...engine.loading.tokenizer import Prompt


@takes_settings()
def generate(
    prompt: "Prompt",
    *,
    method: MethodLike = "specbranch",
    max_new_tokens: int = 128,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    raw: bool = False,
    on_text: Callable[[str], None] | None = None,
    stop: str | Sequence[str] | None = None,
    progress: Progress = silent,
    **options: Any,
) -> "Generation":
    """Load a pair, decode once and unload it. Other `options` go to `Engine`, which serves many prompts."""
    # Loading can take minutes, so bad values are refused first.
    method, candidates = parse_decoder(method)
    settings, engine_options = split_settings(options, candidates)
    choices_for(settings, candidates)
    sampling = Sampling.checked(temperature=temperature, top_k=top_k, top_p=top_p)
    require_whole("max_new_tokens", max_new_tokens, 1, UNLIMITED)
    require_seed(seed)
    if all(method_named(name).uses_draft for name in candidates):
        require_draft(engine_options)
    with open_engine(engine_options, progress) as engine:
        return engine.generate(
            prompt,
            method,
            max_new_tokens,
            **settings,
            **dict(sampling),
            seed=seed,
            raw=raw,
            on_text=on_text,
            stop=stop,
        )
