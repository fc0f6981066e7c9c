"""How the draft's distributions reach the target after rejections. No row goes through a pipe."""

import torch

ROWS = 16  # that it takes at a time
_between_threads: dict[str, list[torch.Tensor]] = {}


class Mailbox:
    """One worker's end. Threads pass rows where they lie, and processes copy them through a mapped file."""

    def __init__(self, path: str, vocab_size: int, in_process: bool) -> None:
        self.path, self.vocab_size = path, vocab_size
        self.mapped = (
            None if in_process else torch.from_file(path, True, ROWS * vocab_size, dtype=torch.float64)
        )

    def post(self, rows: list[torch.Tensor]) -> None:
        if self.mapped is None:
            _between_threads[self.path] = rows
            return
        for place, q in zip(self.mapped.split(self.vocab_size), rows, strict=False):
            place.copy_(q)

    def collect(self) -> list[torch.Tensor]:
        """What was posted comes first."""
        return (
            _between_threads.pop(self.path)
            if self.mapped is None
            else list(self.mapped.split(self.vocab_size))
        )
