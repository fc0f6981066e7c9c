"""`profile` and `validate`: measure a pair, and set the predictions beside the measurement.

- `profiling`: that command
- `validating`: the measurement that `commands/validating` reports on
- `prompt_pool`: which prompts each may use
- `scripted`: a validation without weights
- `timed_runs`: the timed part
- `measurement`, `stalls`: what it records
- `comparison`, `results`, `bootstrap`: predictions against it, with intervals
- `load/`: all of that again, with several requests at once
- `judging`: the methods ranked on equal hardware
- `report`: what is stored
- `accuracy`: errors over many reports
"""
