"""The one rule for a file that the user names as an output.

A command replaces only its own earlier result, as it wrote it, unless it is told to overwrite. It never
replaces an input. It knows its result by a seal in the file: the kind of result, and a digest of the content.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ..sim.support.errors import InputError
from ..sim.support.files import SEAL_FIELD, Stored, cannot_write, read_bytes, write_atomically
from .readers.own_outputs import prediction_in
from .readers.text import read_text

Kind = Literal["forecast", "sweep", "script", "prompts", "acceptance", "report", "plot", "paper"]
Inputs = Sequence[str | Path | None]  # a name that is no path, such as a model's on the hub, does no harm

_DIGITS = 16
_OWN_RESULTS: dict[Kind, str] = {
    "forecast": "an earlier forecast",
    "sweep": "a sweep with these options",
    "script": "an earlier script of `suggest`",
    "prompts": "an earlier copy of the prompts",
    "acceptance": "an earlier result of `acceptance`",
    "report": "an earlier page of `validate`",
    "plot": "an earlier plot of a sweep",
    "paper": "an earlier result of `paper`",
}


def blank_seal(kind: Kind) -> str:
    """It goes into a result, once or on each line, and `sealed` fills it in."""
    return _prefix(kind) + "0" * _DIGITS


def sealed(kind: Kind, content: bytes) -> bytes:
    seal = _prefix(kind) + hashlib.sha256(content).hexdigest()[:_DIGITS]
    return content.replace(blank_seal(kind).encode(), seal.encode())


def seal_in(kind: Kind, content: bytes) -> bytes | None:
    """The last, since the user's text before it may quote another."""
    seals = re.findall(f"{_prefix(kind)}[0-9a-f]{{{_DIGITS}}}".encode(), content)
    return seals[-1] if seals else None


def sealed_json(kind: Kind, record: Stored) -> bytes:
    fields = record.model_dump_json().removesuffix("}")
    return sealed(kind, f'{fields},"{SEAL_FIELD}":"{blank_seal(kind)}"}}\n'.encode())


def _prefix(kind: Kind) -> str:
    return f"specbranch-{kind}-"


class Output(NamedTuple):
    path: Path
    kind: Kind
    overwrite: bool = False
    inputs: Inputs = ()
    flag: str = "--out"

    @classmethod
    def checked(
        cls, path: str | Path, kind: Kind, overwrite: bool, inputs: Inputs, flag: str = "--out"
    ) -> "Output":
        """For the start of a command, so that no work is done for a result that cannot be kept."""
        output = cls(Path(path).expanduser(), kind, overwrite, inputs, flag)
        output.require_writable()
        return output

    @property
    def real_path(self) -> Path:
        """A symbolic link stays, and the rule is about the file that it leads to."""
        return Path(os.path.realpath(self.path))

    def write(self, content: bytes) -> None:
        self.require_writable()  # the file may have changed while the command worked
        write_atomically(self.real_path, content)

    def require_writable(self, is_own: bool = False) -> None:
        """A sweep grows in place and has no seal, so it says itself whether the file `is_own`."""
        try:
            self._require_place()
            if self.path.exists():
                self._require_replaceable(is_own)
        except OSError as error:
            raise cannot_write(self.path, error) from None

    def _require_place(self) -> None:
        path, advice = self.real_path, f"Choose another {self.flag}."
        with suppress(FileNotFoundError, NotADirectoryError):
            self.path.stat()  # which fails on a loop of links, or a name that is too long
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder. Give a file as {self.flag}.")
        if self.path.exists() and not self.path.is_file():
            raise InputError(f"{self.path} is a device or a pipe. Give a file as {self.flag}.")
        folder = next(one for one in path.parents if one.exists())
        if not folder.is_dir():
            raise InputError(f"Cannot write {self.path}: {folder} is not a folder. {advice}")
        for one in (folder, path):
            if one.exists() and not os.access(one, os.W_OK):
                raise InputError(f"Cannot write {self.path}: {one} is read-only. {advice}")

    def _require_replaceable(self, is_own: bool) -> None:
        inputs = [Path(one).expanduser() for one in self.inputs if one and isinstance(one, str | Path)]
        is_input = any(map(self._is_same_file, inputs))
        if not is_input and (is_own or not self.path.stat().st_size or self._is_as_written()):
            return
        if is_input or self._is_read_with_a_folder(inputs):
            raise InputError(
                f"{self.path} holds something else: it is one of the inputs, and would be lost. "
                f"Choose another {self.flag}."
            )
        if not self.overwrite:
            raise InputError(
                f"{self.path} holds something else than {_OWN_RESULTS[self.kind]}, or has edits, or is from "
                f"another version of specbranch. It would be lost. Choose another {self.flag}, or add "
                "--overwrite."
            )

    def _is_as_written(self) -> bool:
        with suppress(InputError):
            content = read_bytes(self.path)
            if seal := seal_in(self.kind, content):
                return sealed(self.kind, content.replace(seal, blank_seal(self.kind).encode())) == content
        return False

    def _is_read_with_a_folder(self, inputs: Sequence[Path]) -> bool:
        """All of an input folder's files count, but for predictions and this command's edited results."""
        with suppress(InputError):
            text = read_text(self.path)
            if prediction_in(text) or seal_in(self.kind, text.encode()):
                return False
        folders = filter(os.path.isdir, inputs)
        return any(self._is_same_file(file) for folder in folders for file in folder.rglob("*"))

    def _is_same_file(self, other: Path) -> bool:
        with suppress(OSError, ValueError):
            return self.path.samefile(other)
        return False
