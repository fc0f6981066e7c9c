"""Finding and naming pair profiles: the user's own, then the shipped ones."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ...data import SHIPPED
from ..support.errors import InputError
from ..support.files import claim_path, home, load, load_folders, locked, save, slug, write_atomically
from .profile import PairProfile, Setup, TaskTraces

_DESCRIPTION = "pair profile"
_NAMED_BY_DIGEST = re.compile(r"(.+)\.[0-9a-f]{8}\.safetensors")


class StoredPair(NamedTuple):
    profile: PairProfile
    path: Path

    def hrad_weights(self) -> bytes | None:
        if self.profile.hrad is None:
            return None
        path = self.path.with_name(self.profile.hrad.weights_file)
        try:
            weights = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"Cannot read the H-RAD weights {path}: {error.strerror}. "
                f"Put them beside {self.path.name}, or remove that profile and make a new one."
            ) from None
        named = _NAMED_BY_DIGEST.fullmatch(path.name)
        if named and weights_name(named[1], weights) != path.name:
            raise InputError(
                f"The pair's H-RAD weights are damaged: the content of {path} does not match the digest in "
                "its name. Copy the file again, or profile the pair again."
            )
        return weights


def weights_name(stem: str, weights: bytes) -> str:
    """Named by content, so that a profile can never meet damaged weights, or another training's."""
    return f"{stem}.{hashlib.sha256(weights).hexdigest()[:8]}.safetensors"


def pair_folder() -> Path:
    return home() / "pairs"


def list_pairs(shipped: bool = True) -> tuple[list[StoredPair], list[str]]:
    """The readable profiles, and a message for each file that is not."""
    folders = [pair_folder(), SHIPPED / "pairs"] if shipped else [pair_folder()]
    profiles, problems = load_folders(PairProfile, folders, _DESCRIPTION)
    return [StoredPair(profile, path) for path, profile in profiles.items()], problems


def pair_names() -> list[str]:
    folders = pair_folder(), SHIPPED / "pairs"
    return list(dict.fromkeys(path.stem for folder in folders for path in sorted(folder.glob("*.json"))))


def load_pair(pair: str | Path) -> StoredPair:
    """A profile by path or by name."""
    named = [folder / f"{pair}.json" for folder in (pair_folder(), SHIPPED / "pairs")]
    for path in (Path(pair).expanduser(), *named):
        if path.is_file():
            return StoredPair(load(PairProfile, path, _DESCRIPTION), path)
    names = ", ".join(pair_names())
    raise InputError(f"There is no pair {str(pair)!r}. Give a profile's path, or one of: {names}.")


def save_pair(profile: PairProfile, hrad_weights: bytes | None, path: Path) -> StoredPair:
    # The weights go first, so that a saved profile always finds them.
    if profile.hrad and hrad_weights:
        write_atomically(path.with_name(profile.hrad.weights_file), hrad_weights)
    save(profile, path)
    return StoredPair(profile, path)


def save_new_pair(profile: PairProfile, hrad_weights: bytes | None) -> StoredPair:
    """Save it among the user's profiles. Its name is numbered if another has it."""
    with claim_path(pair_folder(), profile.name) as path:
        return save_pair(profile.model_copy(update={"name": path.stem}), hrad_weights, path)


def change_workloads(pair: StoredPair, change: Callable[[list[TaskTraces]], list[TaskTraces]]) -> StoredPair:
    """Save the pair with its workloads changed. A profile from elsewhere is left as it is, and copied."""

    def with_workloads(profile: PairProfile, workloads: list[TaskTraces]) -> PairProfile:
        return profile.model_copy(update={"workloads": workloads})

    changed = with_workloads(pair.profile, change(pair.profile.workloads))
    if pair.path.parent.resolve() == pair_folder().resolve():
        with locked(pair_folder()):
            # Another command may have added its own traces since this one read the file.
            stored = load(PairProfile, pair.path, _DESCRIPTION) if pair.path.exists() else pair.profile
            if with_workloads(stored, []) == with_workloads(pair.profile, []):
                save(with_workloads(stored, change(stored.workloads)), pair.path)
                return StoredPair(changed, pair.path)
    return save_new_pair(changed.model_copy(update={"name": slug(changed.name)}), pair.hrad_weights())


def find_pair(setup: Setup, shipped: bool = True) -> StoredPair | None:
    """The profile of the same two models that was measured most nearly as in `setup`.

    A profile of random weights knows too little to stand in for one, and is used only when asked for.
    """
    same_models = [
        found
        for found in list_pairs(shipped)[0]
        if (found.profile.setup.target, found.profile.setup.draft) == (setup.target, setup.draft)
        and found.profile.workloads
    ]
    same_models.sort(key=lambda found: found.profile.created, reverse=True)

    def distance(found: StoredPair) -> tuple[bool, int]:
        return found.profile.setup.dtypes != setup.dtypes, len(found.profile.setup.differences(setup))

    return min(same_models, key=distance, default=None)
