"""Real speculative decoding on torch and transformers.

- `api`, `generation`: `Engine`, and what it gives back
- `starting`, `service`, `racing`: how it starts, serves other threads, and races methods
- `choosing`: the settings, and for "auto" the method, that it picks by simulation
- `decoding/`, `drafters/`, `hrad/`: a batch's rounds, who proposes their tokens, and H-RAD
- `workers/`, `runners/`, `loading/`: where a model lives, what computes it, and how it gets there
- `measure/`: costs, traces, energy and losslessness
"""

from importlib.util import find_spec

if missing := [name for name in ("torch", "transformers", "pynvml") if find_spec(name) is None]:
    from ..sim.support.errors import MissingExtraError
    from ..sim.support.extras import install_command

    raise MissingExtraError(f"Running models needs {', '.join(missing)}. Run: {install_command('engine')}")

from .api import Engine
from .generation import Generation

__all__ = ["Engine", "Generation"]
