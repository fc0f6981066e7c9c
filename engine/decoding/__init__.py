"""Rounds on real models. This all runs in the caller's process, but for what the workers import.

- `sequence`: one request's state
- `batch`: who runs in each step, and the clock
- `prefix_cache`, `length_tuner`: the prefixes that a server reuses, and its draft length by load
- `round_loop`: one step
- `verification`: the one rule that accepts or replaces a token, and its keyed randomness
- `sampling`: from logits to distributions and proposals
- `jacobi`, `lookahead_pass`: lookahead's window and pool, and its pass
- `draft_tree`, `tree_pass`: a tree of draft tokens, and its pass
- `script`: acceptance by script, for random weights
"""
