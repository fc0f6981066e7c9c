"""Run the suites of suites.toml, and record in passed/ the files that each one passed with.

python .ci/release.py [--changed] [SUITE ...]

A fresh clone does not know which commits are new, so "changed" means "differs from the record".
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
# With these, a suite could pass that ran only some of its tests, or none.
NARROWING = ("PYTEST_ADDOPTS", "MAKEFLAGS")


def content(path: Path) -> bytes:
    """Tests run a page's code, and do not read its prose."""
    whole = path.read_bytes()
    return b"".join(re.findall(rb"```.*?```", whole, re.DOTALL)) if path.suffix == ".md" else whole


def digest(patterns: list[str]) -> str:
    """Of the working tree. A pattern that finds nothing is an error, or a renamed file would drop out."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--error-unmatch"]
    names = subprocess.check_output([*listing, "--", *patterns], cwd=ROOT, text=True).split("\0")
    files = [
        f"{name} {hashlib.sha256(content(ROOT / name)).hexdigest()}"
        for name in sorted(set(names))
        if (ROOT / name).is_file()
    ]
    return hashlib.sha256("\n".join(files).encode()).hexdigest()


def passes(suite: str, patterns: list[str], only_if_changed: bool) -> bool:
    # Taken before the run, so that an edit during it does not count as tested.
    record, current = HERE / "passed" / suite, f"{digest(patterns)}\n".encode()
    if only_if_changed and record.is_file() and record.read_bytes() == current:
        print(f"{suite}: not run, because it has passed with these files.", flush=True)
        return True
    record.unlink(missing_ok=True)
    environment = {name: value for name, value in os.environ.items() if name not in NARROWING}
    if subprocess.run(["make", f"test-{suite}"], cwd=ROOT, env=environment).returncode:
        return False
    record.parent.mkdir(exist_ok=True)
    record.write_bytes(current)
    print(f"{suite}: passed. CI runs it until {record.relative_to(ROOT)} is committed.", flush=True)
    return True


def main() -> None:
    table = tomllib.loads((HERE / "suites.toml").read_text())
    covers = {suite: table["common"] + own for suite, own in table["suites"].items()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changed", action="store_true", help="skip those that passed with the same files")
    parser.add_argument("suites", nargs="*", default=list(covers), help=f"default: {' '.join(covers)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(covers):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    if failed := [one for one in arguments.suites if not passes(one, covers[one], arguments.changed)]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
