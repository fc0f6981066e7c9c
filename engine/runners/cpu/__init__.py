"""Llama, Mistral and Qwen2 in numba kernels, tuned for a CPU.

- `llama`, `blocks`: the runner, and its cache's memory
- `int8`: the same matrix product, in any other model
- `decoder`: all layers in one call
- `linear`, `attention`: its two kinds of kernel
- `packing`: the weights, as the product reads them
- `tiles`: their innermost loops, in vector instructions
- `jit`: how they are compiled
"""
