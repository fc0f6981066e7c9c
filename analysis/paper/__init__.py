"""The SpecBranch paper, put to the test.

- `claims`: the rule that decides each
- `published`: the paper's own pairs, predicted from its PEARL figures
"""
