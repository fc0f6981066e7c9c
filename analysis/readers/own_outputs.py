"""What specbranch predicted is never read back as a measurement."""

from pathlib import Path

from ...sim.support.errors import InputError


def refuse_own_output(text: str, path: Path) -> None:
    if "why_extrapolated" in text.partition("\n")[0]:
        raise InputError(f"{path} is a forecast, and holds no measurements.")
