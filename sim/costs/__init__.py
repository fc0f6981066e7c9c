"""What work takes, in time and memory.

- `tables`: unit costs, and times measured on real hardware
- `smoothing`: measured ones, without their sampling noise
- `padding`: the steps that CUDA graphs put in them
- `rounds`: the time of each job in one request's round
- `steps`: the time of a server's step for a batch
- `timed_steps`, `profiled_steps`, `roofline`: that, from timed batches, a profile or a GPU's data sheet
- `gpus`, `kernels`, `demand`: a data sheet; what timed kernels reach of it; their sum over a model's layers
- `constants`, `power`: what public runs of whole servers add to that; the watts of a step
- `layouts`: what data-parallel attention and separate pools change of it
- `placement`, `overhead`: a replica's models, and the room that they leave; the server's own memory
- `models/`, `model_catalog`: a model's size from its config, and the shipped configs
"""
