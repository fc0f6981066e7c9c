"""The command that starts a replica, in whichever engine serves it."""

import shlex

from ...sim.costs.constants import ENGINE_NAMES
from ..readers.statistics import OWN_ENGINE
from . import own_engine, sglang, vllm
from .replica import Launch, Replica

_COMMANDS = {"vllm": vllm.command, "sglang": sglang.command, OWN_ENGINE: own_engine.command}


def engine_of(parts: Replica) -> str:
    return OWN_ENGINE if parts.is_own else parts.engine


def engine_label(parts: Replica) -> str:
    return OWN_ENGINE if parts.is_own else ENGINE_NAMES[parts.engine]


def has_command(parts: Replica) -> bool:
    return engine_of(parts) in _COMMANDS


def takes_lengths(parts: Replica) -> bool:
    """Whether its command can set a draft length by batch size."""
    return has_command(parts) and (engine_of(parts) != "sglang" or parts.drafter in sglang.ADAPTIVE)


def words_of(launch: Launch) -> list[str]:
    return _COMMANDS[engine_of(launch.parts)](launch)


def command_of(launch: Launch) -> str | None:
    if not has_command(launch.parts):
        return None
    command, lengths = shlex.join(words_of(launch)), launch.replica.gamma_by_batch
    if lengths and engine_of(launch.parts) == "sglang":  # which reads them only from a file
        name, text = sglang.adaptive_config(lengths)
        return f"echo {shlex.quote(text)} > {name} && {command}"
    return command
