"""All that is specific to CUDA.

- `calls`: streams, graph capture, events and transfers, each with a plain meaning on a CPU
- `graphs`: a model's passes as graphs
"""
