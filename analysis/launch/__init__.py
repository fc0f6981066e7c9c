"""The command that starts one replica.

- `starting`: that of whichever engine serves it, and the notes that go with it
- `vllm`, `sglang`, `own_engine`: each engine's own
- `flags`, `checkpoints`: what a command says; what it loads
"""
