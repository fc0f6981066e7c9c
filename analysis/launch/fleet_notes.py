"""What to install and to set before the commands of a fleet start."""

from ...sim.support.notes import Note, remark, warning
from . import routers
from .flags import Launch
from .network import HEAD_IP, HOSTFILE, NODE_IP, NODE_RANK, POOLS, PORTS, ROUTER_PORT, is_routed

_TRANSFERS = {"vllm": "nixl", "sglang": "mooncake-transfer-engine"}
_ON_EACH_NODE = (
    f"Run its command on each, with {NODE_RANK} set to that node's number from 0, and {HEAD_IP} to the "
    "address of node 0, which takes the requests."
)
_ONCE = (
    f"Run its command on the first, in a folder that all share, with {HOSTFILE} set to an MPI host file that "
    "lists them with a slot for each GPU."
)
_ALL_TO_ALL = {
    "vllm": "Install DeepEP, and add --all2all-backend deepep_low_latency, or deepep_high_throughput in a "
    "prefill replica.",
    "sglang": "Where DeepEP supports the model and the network, add --moe-a2a-backend deepep.",
}


def fleet_notes(launch: Launch) -> list[Note]:
    return [*_node_notes(launch), *_pool_notes(launch), *_router_notes(launch), *_memory_notes(launch)]


def _node_notes(launch: Launch) -> list[Note]:
    server, gpu = launch.server, launch.resolved.gpu
    if launch.nodes == 1 or not gpu:
        return []
    how = _ONCE if server.runs_in == "trtllm" else _ON_EACH_NODE
    notes = [warning("several_nodes", f"A replica spans {launch.nodes} nodes. {how}")]
    crosses_network = gpu.link(server.tp or 1).kind == "network"
    if server.ranks > 1 and server.ep == server.tp and crosses_network and server.runs_in in _ALL_TO_ALL:
        text = (
            f"The answer assumes that a token goes only to its experts' GPUs, and {server.engine_label}'s "
            f"default sends it to all, which is slow between nodes. {_ALL_TO_ALL[server.runs_in]}"
        )
        notes.append(warning("all_to_all", text))
    return notes


def _pool_notes(launch: Launch) -> list[Note]:
    server = launch.server
    if server.role == "both":
        return []
    package = _TRANSFERS.get(server.runs_in)
    install = f"Install {package} on every node, to move caches between the pools. " if package else ""
    text = (
        f"{install}Replicas that share a host need their own GPUs in CUDA_VISIBLE_DEVICES, and two of one "
        "pool also need their own ports."
    )
    return [warning("separate_pools", text)]


def _router_notes(launch: Launch) -> list[Note]:
    server = launch.server
    if not is_routed(server):
        return []
    notes = [warning("node_address", f"On each node, set {NODE_IP} to the address at which others reach it.")]
    if server.role == "prefill":  # the router comes with the decode pool
        return notes
    if server.role == "both" and server.runs_in == "trtllm":
        text = (
            "TensorRT-LLM's router is only for separate pools. Route by prefix with another, such as Dynamo."
        )
        return [*notes, warning("no_router", text)]
    package = routers.PACKAGES.get(server.runs_in)
    pools = " and ".join(
        f"{POOLS[role]} to the HOST:{PORTS[role]} of each {'' if role == 'both' else f'{role} '}replica"
        for role in PORTS
        if (role == "both") == (server.role == "both")
    )
    text = (
        f"For the router, {f'install {package}, and ' if package else ''}set {pools}, with spaces between "
        f"them. Clients use its port {ROUTER_PORT}."
    )
    notes.append(warning("router_addresses", text))
    if package and routers.misses_ranks(server):
        text = (
            f"{package} chooses a replica by its prefixes, but not a rank within it, so fewer prompts may "
            "hit the cache than the answer assumes."
        )
        notes.append(warning("ranks_not_routed", text))
    return notes


def _memory_notes(launch: Launch) -> list[Note]:
    if not (gib := launch.host_cache_gib):
        return []
    text = (
        f"The prefix cache locks {gib / launch.nodes:,.4g} GiB of host memory on each of a replica's nodes."
    )
    return [remark("host_memory", text)]
