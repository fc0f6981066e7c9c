"""Plumbing that knows nothing of speculation.

- `errors`: those meant for the user
- `notes`: what an answer says beside its figures
- `validated`: checks of users' values
- `files`: versioned JSON, written atomically
- `jit`: compiling with numba, and keeping the code on disk
- `shortcuts`: the steps that numba may skip there
- `threads`: simulations on several cores
- `extras`: the command that installs an optional part
- `progress`: how long work reports
- `numbers`: as people read them
"""
