"""A decoder's size from its Hugging Face config, without torch.

- `architecture`: what time and memory depend on
- `sizing`: a config's `Architecture`
- `quantization`: the same at another precision, and the precision that a config states
- `heads`: the typical heads of a target, of each kind
- `head_kinds`: whether a config is that of a head
- `fields`: a config's values under one spelling, with its family's defaults
- `families`: what a family's code does that its config does not say, and which families are checked
- `layouts`: which layer is of which kind
- `blocks`: what one block of a layer weighs and keeps
- `attention`, `states`, `mlps`: the blocks of each kind
- `ignore_lists`: the modules that a quantized checkpoint leaves in 16 bits
- `encoders`: the towers for images and sound
"""
