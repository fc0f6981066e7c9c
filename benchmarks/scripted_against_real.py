"""Does scripted acceptance on random weights time like the real pair? SmolLM2 135M → 360M, on two cores.

    python benchmarks/scripted_against_real.py PROMPT_FILE

It validates the real pair, and then a scripted one at the α and the mean lengths that the real prompts had,
with the same settings. It takes about twenty minutes, and resumes if stopped. Run nothing else meanwhile.
"""

import json
import sys
from pathlib import Path
from statistics import mean

from specbranch import analysis
from specbranch.data import SHIPPED
from specbranch.sim import load_pair
from specbranch.sim.acceptance.statistics import trace_alpha
from specbranch.sim.support.files import home, save

PAIR = "smollm2-135m-instruct--smollm2-360m-instruct"
# Fixed before any result was seen. One set serves all methods, near what the search picks for each.
OPTIONS = {
    "method": "ar,sps,adaedl,pearl,specbranch,hedged",
    **{"gamma": 3, "k_max": 6, "epsilon": 0.4, "stop_threshold": 0.2, "lanes": 2, "restart": 1},
    **{"limit": 20, "target_device": "cpu:0", "draft_device": "cpu:1"},
}
NEW_TOKENS = 48


def main(prompts: str) -> None:
    kept = home() / "scripted_against_real.json"
    if not kept.exists():
        save(analysis.validate(pair=PAIR, prompts=prompts, max_new_tokens=NEW_TOKENS, **OPTIONS), kept)
    real, setup = analysis.load_report(kept), load_pair(PAIR).profile.setup
    traces = real.measurement.traces
    scripted = analysis.validate(
        target=setup.target,
        draft=setup.draft,
        random_weights=True,
        alpha=round(trace_alpha(traces), 3),
        prompt_tokens=round(mean(trace.prompt_tokens for trace in traces)),
        max_new_tokens=round(mean(map(len, traces))),
        **OPTIONS,
    )
    assert scripted.measurement.settings == real.measurement.settings
    assert scripted.path
    save(scripted, SHIPPED / "reports" / f"{PAIR}--scripted.json")
    fields = {"method", "measured_speedup", "measured_interval", "replay_speedup", "identical_to_ar"}
    summary = {
        "command": real.measurement.command,
        "hardware": real.measurement.setup.hardware,
        "results": [result.model_dump(include=fields) for result in real.results],
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps(summary, indent=1) + "\n")
    for one, other in zip(real.results, scripted.results, strict=True):
        print(f"{one.method}: real {one.measured_speedup:.3f}×, scripted {other.measured_speedup:.3f}×")


if __name__ == "__main__":
    main(*sys.argv[1:])
