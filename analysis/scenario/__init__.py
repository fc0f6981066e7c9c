"""What every question about a server comes down to.

- `scenario`: a server, its speculation and its workload
- `rows`: the scenario of a benchmark's row, or of a server's log
- `catalogs`, `drafters`: GPUs and models by name; the kinds of draft
- `engines`, `batch_limits`: what each serving engine can run, and its defaults; its limit on a batch
- `tree_support`: the trees that SGLang drafts
- `memory`: how its server divides a GPU
- `simulation`: a complete scenario as the simulator's inputs, and its load test
- `layout_support`, `copies`: the drafts that each engine runs in each layout; what moving a cache costs
"""
