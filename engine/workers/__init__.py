"""Each model in a process or thread of its own.

- `worker`, `worker_main`: starting one, and calling functions in it
- `pair`: both workers, and what is known about them
- `exclusive`: one call at a time
- `loaded_model`: what the target's and the draft's worker have in common
- `target`, `draft`: each one's side of a step
- `mailbox`: how a distribution gets from the draft to the target
"""
