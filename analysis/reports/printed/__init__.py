"""Figures for print. Its modules load matplotlib, which is slow, so import them only to draw.

- `rendering`: the page's style, and a figure as the bytes of a file
- `charts`: lines, dots and legends that can be told apart without colour
- `sweep_plot`: a sweep's figure
- `exhibit`, `theory_exhibits`, `result_exhibits`, `index`: what `specbranch paper` writes
"""
