"""Where the servers of a fleet listen. Their addresses are shell variables, which the user sets."""

from ...sim.serving.deployment import Role
from ..scenario.scenario import ServerConfig
from .flags import flag_words
from .shell import variable

# Not HOST_IP, which the engines read themselves.
NODE_IP, HEAD_IP, NODE_RANK, HOSTFILE = "NODE_IP", "HEAD_IP", "NODE_RANK", "HOSTFILE"
# Each holds HOST:PORT of every replica of its pool, with spaces between them.
POOLS: dict[Role, str] = {"both": "REPLICAS", "prefill": "PREFILL_REPLICAS", "decode": "DECODE_REPLICAS"}
# Far apart, because SGLang's ranks take several ports at a fixed distance from the server's.
PORTS: dict[Role, int] = {"both": 8200, "prefill": 8200, "decode": 8300}
ROUTER_PORT = 8000


def is_routed(server: ServerConfig) -> bool:
    """Whether an ordinary load balancer would not do."""
    return server.role != "both" or server.router == "prefix"


def listening(port: int) -> list[str]:
    return flag_words({"host": variable(NODE_IP), "port": port})


def replica_address(server: ServerConfig) -> list[str]:
    """Behind a router. Most engines would otherwise listen only to their own host."""
    return listening(PORTS[server.role]) if is_routed(server) else []
