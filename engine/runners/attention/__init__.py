"""Attention over the paged cache, as a backend with a file for each kernel.

- `base`: what every backend offers
- `sdpa`, `layout`: torch's own kernels, and how a batch is arranged for them
- `paged`, `paged_kernels`: our Triton kernel, which reads each request's blocks where they lie
- `choosing`: which one a model gets, and the check of the paged one against SDPA
"""
