"""A model that reads a batch of sequences, each with a cache that can branch and roll back.

- `base`: what every runner offers
- `tree`, `paging`: which cache slot continues which, and where its entries lie
- `stock`, `kv_cache`: any transformers model as it is, and its cache
- `rotary`, `scaled_rope`: rotary angles that change with the length of the text, and the runners for them
- `attending`, `attention/`: a runner that attends through one of our backends, and those backends
- `hooked`: GPT-2 and GPT-NeoX on such a backend
- `lean/`: Llama and its kin in few torch operations
- `cpu/`: the same in numba kernels, tuned for a CPU
- `cuda/`: graphs, streams and all else that is CUDA's
- `stalls`: counts of the one-off work that would spoil a timing
"""
