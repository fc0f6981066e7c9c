"""Measuring a loaded pair.

- `timing`, `batch_timing`: the costs of its passes, for one request and for many
- `start_up_timing`: the same in a few seconds, for a server
- `stand_ins`: what those are timed on
- `recording`, `recording_store`: its acceptance traces, and their cache on disk
- `logged_answers`: a draft alone, reading answers that a server wrote
- `profiling`: both, with H-RAD, as a profile
- `turns`: several methods timed in turns
- `energy`, `power`: a GPU's counter, and the watts that it gives for a method
- `losslessness`: whether a method keeps the target's text
- `checkpoint`: finished steps, for resuming
"""
