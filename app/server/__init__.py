"""`specbranch serve`: the engine behind OpenAI's API.

- `running`: the command, from its options to a listening server
- `connections`: how many there may be, and how long each may idle
- `routes`, `access`: the addresses, and who may use them
- `protocol`: what a request may say, and the error object
- `defaults`: the model's own settings, for what a request leaves out
- `completions`: from a request to the engine, and from its text to an answer or a stream
- `metrics`: Prometheus metrics under vLLM's names
"""

from importlib.util import find_spec

if missing := [name for name in ("fastapi", "uvicorn") if find_spec(name) is None]:
    from ...sim.support.errors import MissingExtraError
    from ...sim.support.extras import install_command

    raise MissingExtraError(f"Serving needs {' and '.join(missing)}. Run: {install_command('serve')}")
