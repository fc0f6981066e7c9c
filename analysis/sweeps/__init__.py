"""`sweep`: `predict` over a grid.

- `sweeping`: its run
- `grid`: its axes and cells
- `chunks`: the cells that go to one worker at a time
- `rows`: the row that each cell gives
- `output`: its file, which says where to resume
- `projection`: its table on the axes of a plot
- `workers`: this machine's cores, or a cluster
"""
