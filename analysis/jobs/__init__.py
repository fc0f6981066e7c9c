"""Work that loads models.

- `engines`: opening an engine for a command
- `generation`, `checking`: `generate`; `check`
- `acceptance`: the command of that name, on logged answers
- `command_line`: the command that gives an answer again
- `background`, `background_main`: a validation or a race that outlives the app's page
- `uploads`: files that a browser sent
"""
