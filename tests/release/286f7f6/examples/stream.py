"""Stream one prompt by each method, on a pair small enough for a laptop."""

from specbranch.engine import Engine
from specbranch.sim import METHODS

with Engine(
    target="HuggingFaceTB/SmolLM2-360M-Instruct", draft="HuggingFaceTB/SmolLM2-135M-Instruct"
) as engine:
    for method in METHODS:
        result = engine.generate(
            "Why is the sky blue?",
            method,
            max_new_tokens=48,
            on_text=lambda text: print(text, end="", flush=True),
        )
        print(f"\n[{method}: {result.round_count} rounds, {result.tokens_per_second:.1f} tokens/s]\n")
