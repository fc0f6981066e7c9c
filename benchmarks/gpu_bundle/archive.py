"""The archive of a work folder's results. It never replaces results that it does not hold."""

import json
import tarfile
from itertools import count
from pathlib import Path
from typing import Any

RECORD = "run.json"
SUFFIX = ".tar.gz"
_KEPT = (RECORD, "logs/*.log", "pairs/*.json", "reports/*.json", "figures/*.json")
_IDENTITY = ("bundle", "toy", "host")


def write(work: Path, archive: Path) -> None:
    archive.parent.mkdir(parents=True, exist_ok=True)
    partial = archive.with_name(f"{archive.name}.partial")
    with tarfile.open(partial, "w:gz") as files:
        for path in (path for pattern in _KEPT for path in sorted(work.glob(pattern))):
            files.add(path, path.relative_to(work).as_posix())
    partial.replace(archive)


def take_over(archive: Path, work: Path, record: dict[str, Any], sdpa: bool) -> dict[str, Any]:
    """The record to go on with. An earlier call's archive is unpacked into an empty `work`, or set aside."""
    if not archive.exists():
        return record
    earlier = _record_in(archive)
    stages = earlier.get("stages", {})
    if all(earlier.get(name) == record[name] for name in _IDENTITY) and all(
        one.get("sdpa", False) == sdpa for one in stages.values()
    ):
        if not record["stages"]:
            with tarfile.open(archive) as files:
                files.extractall(work, filter="data")
            print(f"Going on from {archive}.")
            return earlier
        if all(_is_superseded(one, record["stages"].get(name)) for name, one in stages.items()):
            return record
    stem = archive.name.removesuffix(SUFFIX)
    names = (archive.with_name(f"{stem}-earlier-{number}{SUFFIX}") for number in count(1))
    aside = archive.rename(next(path for path in names if not path.exists()))
    print(f"{archive} held other results. They are now in {aside}.")
    return record


def _record_in(archive: Path) -> dict[str, Any]:
    try:
        with tarfile.open(archive) as files:
            files.getmembers()  # which reads to the end, and so finds a cut
            record = files.extractfile(RECORD)
            return json.load(record) if record else {}
    except (OSError, EOFError, KeyError, ValueError, tarfile.TarError):
        return {}


def _is_superseded(earlier: dict[str, Any], own: dict[str, Any] | None) -> bool:
    return own == earlier or (own is not None and earlier["status"] != "passed")
