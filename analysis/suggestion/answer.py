"""What `suggest` returns."""

from ...sim.support.notes import Note
from ...sim.support.validated import Record


class SuggestedRun(Record):
    draft: str | None
    gamma: int  # 0 without speculation
    concurrency: int
    requests: int
    seconds: float  # estimated, without the server's start
    result: str  # the file that the script writes


class Suggestion(Record):
    verdict: str
    settled: bool  # more runs would not change the answer, so there are none, and no script
    target: str
    gpu: str
    tp: int
    engine: str
    client: str
    runs: list[SuggestedRun]
    server_starts: int
    seconds: float  # estimated, for the whole script
    settles: list[str]
    # Half the width of a 90% interval of a replica's speed, and the throughput that the draft lengths may
    # be expected to give away. Both are estimated from the calibration's priors, now and after the runs.
    doubt: float
    doubt_after: float
    expected_loss: float
    expected_loss_after: float
    script: str | None
    path: str | None
    results: str | None  # the folder
    notes: list[Note]
