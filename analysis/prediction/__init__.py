"""Speedups, without running a model.

- `options`, `from_files`, `answer`: what `predict` is asked, what imported files add, and what it returns
- `on_gpus`, `gpu_search`, `gpu_prediction`: for a target on a GPU, one method, its settings, and all methods
- `baseline`: the GPUs, precision and memory that the target gets, with and without a draft
- `contest`, `contest_map`: parallel against serial drafting, with the same GPUs and load; the shipped map
- `rounds`: without a target, from α and c or from a pair
- `drafters`: the methods that a kind of drafter can serve, and its unit costs
- `closed_forms`, `ranking`: the theory shown beside a result; the methods in order, on equal hardware
- `what_if`, `method_map`: short runs at unit costs; the best method over α and c, on real GPUs
"""
