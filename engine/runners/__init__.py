"""A model that reads a batch of sequences, each with a cache that can branch and roll back.

- `base`: what every runner offers
- `tree`, `paging`: which cache slot continues which, and where its entries lie
- `stock`, `kv_cache`: any transformers model as it is, and its cache
- `rotary`, `scaled_rope`: rotary angles that change with the length of the text, and the runners for them
- `lean/`: Llama and its kin in few torch operations
- `cpu/`: the same in numba kernels, tuned for a CPU
- `cuda/`: graphs, streams and all else that is CUDA's
"""
