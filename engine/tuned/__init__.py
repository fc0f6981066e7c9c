"""A faster CPU path for Llama-shaped models with bfloat16 weights."""
