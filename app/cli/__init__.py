"""The `specbranch` command.

- `commands`, `capacity_commands`, `serve_command`: the subcommands
- `options`: the options that they share
- `console`, `capacity_console`: what they print
- `printing`: how
"""

import atexit
import gc
from collections.abc import Sequence

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    # Walking the libraries' objects, while they load and again at exit, would be a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from .commands import run

    run(arguments)
