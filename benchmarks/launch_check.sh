#!/usr/bin/env bash
# Install an engine without its GPU libraries, and run launch_check.py there.
#     benchmarks/launch_check.sh vllm 0.36.0
#     benchmarks/launch_check.sh sglang 1.0.1
set -euo pipefail
cd "$(dirname "$0")/.."
engine=$1 version=$2
venv=build/launch-check/$engine-$version
for_gpus='^(torch|nvidia|cuda|flashinfer|humming|quack|tilelang|tokenspeed|sgl|nvshmem|pynv|nvtx|instanttensor|timm|numba|tml)'

if [ ! -e "$venv/.installed" ]; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet torch==2.13.0
    "$venv/bin/pip" install --quiet --no-compile --no-deps "$engine==$version" torchvision
    "$venv/bin/python" -c "from importlib.metadata import requires; print(*requires('$engine'), sep='\n')" |
        grep -v 'extra ==' | grep -viE "$for_gpus" >"$venv/requirements.txt"
    "$venv/bin/pip" install --quiet --no-compile --no-warn-conflicts -r "$venv/requirements.txt" torch==2.13.0 triton
    "$venv/bin/pip" install --quiet --no-warn-conflicts --editable .
    touch "$venv/.installed"
fi
"$venv/bin/python" -m benchmarks.launch_check "$engine"
