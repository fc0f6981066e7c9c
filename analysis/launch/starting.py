"""The command that starts a replica, in whichever engine serves it."""

from ...sim.support.notes import Note, remark
from ..options import OWN_ENGINE
from ..scenario.engines import was_given
from ..scenario.scenario import Scenario, ServerConfig
from . import own_engine, routers, sglang, trtllm, vllm
from .checkpoints import checkpoint_notes
from .flags import Launch
from .fleet_notes import fleet_notes
from .network import is_routed
from .shell import after_writing, line_of

_COMMANDS = {"vllm": vllm.command, "sglang": sglang.command, OWN_ENGINE: own_engine.command}
_NETWORKED = {
    "vllm": vllm.networked,
    "sglang": sglang.networked,
    "trtllm": trtllm.networked,
    OWN_ENGINE: own_engine.command,
}
_ROUTERS = {"vllm": routers.vllm_command, "sglang": routers.sglang_command, "trtllm": trtllm.router_command}
_ENVIRONMENTS = {"vllm": vllm.environment, "sglang": sglang.environment}
_NOTES = {"vllm": vllm.notes, "sglang": sglang.notes, "trtllm": trtllm.notes}


def has_command(server: ServerConfig) -> bool:
    """Whether `words_of` alone starts it, as in a benchmark's script. TensorRT-LLM also needs a file."""
    return server.runs_in in _COMMANDS


def takes_lengths(scenario: Scenario) -> bool:
    """Whether its command can set a draft length by batch size."""
    server = scenario.server
    if server.ranks > 1:  # which might choose different ones, so both engines turn them off
        return False
    return has_command(server) and (server.runs_in != "sglang" or sglang.adapts(scenario.speculation))


def words_of(launch: Launch) -> list[str]:
    """Without addresses, so none of them is for a shell to expand."""
    return _COMMANDS[launch.resolved.scenario.server.runs_in](launch)


def environment_of(launch: Launch) -> list[str]:
    """The variables that the command needs, as NAME=VALUE."""
    variables = _ENVIRONMENTS.get(launch.resolved.scenario.server.runs_in)
    return variables(launch) if variables else []


def command_of(launch: Launch) -> str | None:
    """For a shell. It first writes any file that the engine reads its options from."""
    server, speculation, *_ = launch.resolved.scenario
    if not launch.resolved.deployable or (server.runs_in == "trtllm" and not trtllm.loads(speculation)):
        return None
    command = line_of([*environment_of(launch), *_NETWORKED[server.runs_in](launch)])
    if speculation.gamma_by_batch and server.runs_in == "sglang":  # which reads them only from a file
        return after_writing(*sglang.adaptive_config(speculation.gamma_by_batch), command)
    return after_writing(*trtllm.options_file(launch), command) if server.runs_in == "trtllm" else command


def router_command(launch: Launch) -> str | None:
    """Of what goes in front of the replicas. With separate pools, it comes with the decode pool."""
    server = launch.server
    is_needed = is_routed(server) and server.role != "prefill" and command_of(launch)
    return _ROUTERS[server.runs_in](server) if is_needed and server.runs_in in _ROUTERS else None


def command_notes(launch: Launch) -> list[Note]:
    """What the user must do before the command starts, and where it differs from what was asked."""
    server, limit = launch.resolved.scenario.server, launch.resolved.deployment.max_batch
    if not command_of(launch):
        return []
    notes = checkpoint_notes(launch) + (_NOTES[server.runs_in](launch) if server.runs_in in _NOTES else [])
    if was_given(server, "max_batch") and limit < (server.max_batch or 0):
        text = (
            f"The command's batch limit is {limit:,}, and not {server.max_batch:,}: {server.engine_label} "
            "has room for no more requests' states or draft tokens."
        )
        notes.append(remark("batch_lowered", text))
    return notes if server.is_own else notes + fleet_notes(launch)
