"""One request at a time through the draft and the target.

- `replay`: the rounds that a method plays on given acceptance
- `simpy_executor`: their times, by SimPy, which is the reference
- `counting`: how many of them have each shape, which no cost changes
- `cost_arrays`: the costs that those counts are priced at
- `compiled_executor`: their times by arithmetic, compiled, for each shape or for each round
- `dispatch`: how compiled code calls a method
- `compiling`: whether a method of the user's own compiles
- `simulation`: `simulate`, on either executor
- `search`: the best values of the settings that were left out
"""
