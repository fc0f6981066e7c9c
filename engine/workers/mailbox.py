"""How the draft's distributions reach the target after rejections. No row goes through a pipe."""

import torch

ROWS = 64  # that it takes at a time
_between_threads: dict[str, list[torch.Tensor]] = {}


class Mailbox:
    """One worker's end. Threads pass rows where they lie, and processes copy them through a mapped file."""

    def __init__(self, path: str, vocab_size: int, in_process: bool) -> None:
        self.path, self.vocab_size = path, vocab_size
        self.mapped = None
        if not in_process:
            self.mapped = torch.from_file(path, True, ROWS * vocab_size, dtype=torch.float64).view(ROWS, -1)

    def post(self, rows: list[torch.Tensor]) -> None:
        if self.mapped is None:
            _between_threads[self.path] = rows  # a copy on this stream might not be done when the other reads
        else:
            self.mapped[: len(rows)] = torch.stack(rows)

    def collect(self, count: int) -> torch.Tensor:
        """[the rows that were posted, vocab]"""
        return torch.stack(_between_threads.pop(self.path)) if self.mapped is None else self.mapped[:count]
