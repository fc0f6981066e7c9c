"""From a scenario to its figures. Every command about a server goes through here.

- `sources`: all the evidence for one question
- `resolving`: `resolve`, which fills each default and chooses among that evidence, with
  `server`, `costs`, `acceptance` and `workload` for the four things that it settles,
  and `checks` and `context` for what it refuses
- `fitting`: the GPUs and precisions that would hold what does not fit
- `resolved`: its result, which the simulator can run
- `evaluation`: `evaluate`, for the results of a load test, with their interval
- `outlook`: a speedup's interval, its expected value, and the chance that it pays
- `benchmark_rows`: `resolve` and `evaluate` for a row of a table
- `drafts`, `candidates`: the drafts, placements and lengths that a search tries, with
  `known_drafts` for those of the catalog
"""
