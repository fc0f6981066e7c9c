"""Shipped pair profiles, validation reports, records of GPU runs, published figures and default prompts."""

from pathlib import Path

SHIPPED = Path(__file__).parent
DEFAULT_PROMPTS = SHIPPED / "prompts.jsonl"


def has_gpu_runs() -> bool:
    """Whether our engine has run on a GPU, which it does with random weights."""
    return any((SHIPPED / "gpu_runs").glob("*.json"))
