"""A server's logged prompts and answers.

- `logs`: the files that hold them
- `summary`: the acceptance that they show, which is stored without their text
"""
