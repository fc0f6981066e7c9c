"""Keep what a release's manual shows. Run it with that release installed:

python -m tests.release.record CHECKOUT tests/release/COMMIT
"""

import inspect
import json
import pkgutil
import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.release import interface
from tests.release.manual import BLOCK, write_users_files

# The manual names these without their package. For the first group it also shows keywords.
WITH_KEYWORDS = [
    *(f"analysis.{name}" for name in ("predict", "sweep", "read", "forecast", "plan", "suggest")),
    *(f"analysis.{name}" for name in ("acceptance", "generate", "profile", "validate", "check")),
    *(f"engine.Engine{name}" for name in ("", ".generate", ".generate_many", ".serving", ".race")),
    "sim.Setting",
]
ALSO_NAMED = [
    *(f"engine.{name}" for name in ("Engine.decode", "Engine.use_pair", "Engine.close", "Generation")),
    *(f"sim.{name}" for name in ("Settings", "Costs", "AlphaModel", "methods.specbranch.SpecBranch")),
    *(f"sim.serving.{name}" for name in ("Deployment", "Traffic", "PositionAcceptance")),
]
KEYWORD_OF = {"--lambda": "stop_threshold", "--import": "imports"}


def code_of(page):
    """Its code blocks, and one more for each command that stands in a sentence."""
    blocks = [(kind, text) for kind, text in BLOCK.findall(page) if kind != "text"]
    inline = re.findall(r"`((?:python|make) [^`]+|specbranch \w+ [^`]+)`", BLOCK.sub("", page))
    blocks += [("sh", f"{command}\n") for command in dict.fromkeys(inline) if "COMMAND" not in command]
    return "".join(f"\n```{kind}\n{text}```\n" for kind, text in blocks)


def keywords_of(name, shown):
    if name not in WITH_KEYWORDS:
        return []
    parameters = inspect.signature(pkgutil.resolve_name(f"specbranch.{name}")).parameters
    return [one for one in parameters if one in shown and one != "self"]


def main(checkout, folder):
    paths = [checkout / "README.md", *sorted((checkout / "docs").glob("*.md"))]
    pages = {path.stem: path.read_text(encoding="utf-8") for path in paths}
    shutil.copytree(checkout / "examples", folder / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    kept = (f"# {name}\n{code}" for name, page in pages.items() if (code := code_of(page)))
    (folder / "manual.md").write_text("\n".join(kept), encoding="utf-8")

    code = " ".join(re.findall(r"`([^`\n]+)`", BLOCK.sub("", "\n".join(pages.values()))))
    shown = set(re.findall(r"\w+", code))
    flags = {command: sorted(interface.flags_of(command)) for command in interface.commands()}
    options = {KEYWORD_OF.get(one, one[2:].replace("-", "_")) for each in flags.values() for one in each}
    names = {*re.findall(r"\b((?:sim|analysis)\.[\w.]*\w)", code), *WITH_KEYWORDS, *ALSO_NAMED}
    with TemporaryDirectory() as scratch:
        write_users_files(Path(scratch))
        answers = {question: interface.answer_to(question, scratch) for question in interface.QUESTIONS}
    parts = {
        "flags": flags,
        "names": {name: keywords_of(name, shown | options) for name in sorted(names)},
        "keys": {question: interface.keys_in(answer, shown) for question, answer in answers.items()},
    }
    for part, found in parts.items():
        lines = (f"{json.dumps(name)}: {json.dumps(listed)}" for name, listed in found.items())
        (folder / f"{part}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
