"""The command that starts one replica.

- `starting`: that of whichever engine serves it, and the notes that go with it
- `vllm`, `sglang`, `trtllm`, `own_engine`: each engine's own
- `routers`: those of vLLM's and SGLang's routers, which go in front of the replicas
- `flags`, `checkpoints`: what a command says; what it loads
- `network`, `fleet_notes`: where a fleet's servers listen; what to install and set for them
- `shell`: words as a line, with variables that expand
"""
