"""The command that starts a replica, in whichever engine serves it."""

import shlex

from ..options import OWN_ENGINE
from ..scenario.scenario import Scenario, ServerConfig
from . import own_engine, sglang, vllm
from .flags import Launch

_COMMANDS = {"vllm": vllm.command, "sglang": sglang.command, OWN_ENGINE: own_engine.command}


def has_command(server: ServerConfig) -> bool:
    return server.runs_in in _COMMANDS


def takes_lengths(scenario: Scenario) -> bool:
    """Whether its command can set a draft length by batch size."""
    server = scenario.server
    return has_command(server) and (
        server.runs_in != "sglang" or scenario.speculation.drafter in sglang.ADAPTIVE
    )


def words_of(launch: Launch) -> list[str]:
    return _COMMANDS[launch.resolved.scenario.server.runs_in](launch)


def command_of(launch: Launch) -> str | None:
    server, speculation, *_ = launch.resolved.scenario
    if not (has_command(server) and launch.resolved.deployable):
        return None
    command = shlex.join(words_of(launch))
    if speculation.gamma_by_batch and server.runs_in == "sglang":  # which reads them only from a file
        name, text = sglang.adaptive_config(speculation.gamma_by_batch)
        return f"echo {shlex.quote(text)} > {name} && {command}"
    return command
