"""`suggest`, the real GuideLLM against `serve`, `import`, `plan`, and the plan's command, on a tiny pair."""

import os
import sys
from pathlib import Path

from benchmarks.loop.served import loop
from tests.analysis.suggestion.test_suggest import free_port
from tests.install.conftest import ROOT, Installation
from tests.samples import written

GUIDELLM = "guidellm==0.8.1"


def test_the_loop_closes(tiny, tmp_path, monkeypatch):
    """How close the forecast comes is a matter of speed, which benchmarks/loop/served.py measures."""
    client = Installation(tmp_path)
    torch = next(
        line for line in (ROOT / "constraints.txt").read_text().split() if line.startswith("torch==")
    )
    client("pip", "install", "--no-compile", GUIDELLM, torch)
    monkeypatch.setenv(
        "PATH", os.pathsep.join([str(Path(sys.executable).parent), str(client.bin), os.environ["PATH"]])
    )
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    pair = {name: tiny.saved_pair()[name] for name in ("target", "draft")}
    question = pair | {
        "engine": "specbranch",
        "max_concurrency": 2,
        "max_batch": 4,
        "tpot_ms": 60_000,
        "gamma": "1,3",
    }
    prompts = written(tmp_path, "".join(f"w{n} w{n + 1} w7\n" for n in range(3, 40)), "prompts.txt")
    found = loop(tmp_path, prompts, question, free_port(), (4, 8))
    assert len(found["runs"]) == 5 and found["command"].startswith("specbranch serve --target")
    assert (found["concurrency"], found["requests"]) == (2, 8)
    assert found["forecast"].keys() == found["measured"].keys() and all(found["measured"].values())
