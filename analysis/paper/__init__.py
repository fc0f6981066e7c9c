"""The SpecBranch paper, put to the test.

- `cases`: what it is tested on: our reports, and its own pairs
- `claims`: the rule that decides each
- `draft_cache`: the memory of lanes and of trees
- `theory_data`, `result_data`: the rows behind each figure of `specbranch paper`
- `published`: the paper's own pairs, predicted from its PEARL figures
"""
