"""The SpecBranch paper, put to the test.

- `claims`: each claim, and the rule that decides it
- `evidence`: a report as the rules read it
- `on_gpus`: the claims on one kind of GPU, and each pair's real c
- `published`: the paper's own pairs, predicted from its PEARL figures
"""
