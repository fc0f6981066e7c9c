"""`profile` and `validate`: measure a pair, and set the predictions beside the measurement.

- `profiling`, `validating`: the commands
- `prompt_pool`: which prompts each may use
- `scripted`: a validation without weights
- `timed_runs`: the timed part
- `measurement`, `stalls`: what it records
- `comparison`, `results`, `bootstrap`: predictions against it, with intervals
- `load/`: all of that again, with several requests at once
- `judging`: the verdict
- `report`: what is stored
- `equal_hardware`: a report's methods side by side, on equal hardware
- `accuracy`: errors over many reports
"""
