"""`predict`: speedups, without running a model.

- `predicting`: the command
- `answer`: what it returns
- `scenario`: the acceptance and the costs that it is asked about, from α and c or from a pair
- `drafters`: the methods that a kind of drafter can serve, and its unit costs
- `closed_forms`: the theory shown beside it
- `ranking`: the methods in order, on equal hardware
- `verdict`: the answer in words
- `what_if`, `method_map`: quick curves at unit costs; the best method over α and c, on real GPUs

For a named target on a named GPU, through the serving simulator:

- `gpu_inputs`, `from_files`: the options, checked; those that imported files stand for
- `gpu_scenario`: one method's figures, as those of a benchmark row
- `gpu_search`: its open settings
- `gpu_prediction`: all the methods, drafters and placements
- `gpu_verdict`, `plain_answer`: the answer in words; the same for a newcomer
"""
