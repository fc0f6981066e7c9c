"""Who runs in a step, as in vLLM's V1 scheduler. The serving simulator and the engine both call this.

A step gives its token budget to the running requests, oldest first, and then admits waiting ones while the
cache has room. When the cache is full, the youngest request is preempted, and is later prefilled again.

A replica and a request are anything with the fields below: rows of an array here, and dicts in the engine.
`batch` holds the numbers of the running requests, oldest first.
"""

from math import ceil
from typing import Any, NamedTuple

from ..costs.placement import CacheShape, held_slots
from ..methods.base import Method
from ..methods.lanes import most_lanes

BLOCK_TOKENS = 16
DEFAULT_BATCH, DEFAULT_STEP_TOKENS = 16, 512  # of our own engine
NOBODY = -1
REPLICA_FIELDS = ("running", "first_waiting", "last_waiting", "slots", "preemptions")
REQUEST_FIELDS = (
    "input_tokens",
    "output_tokens",
    "emitted",
    "unread",  # tokens that it has yet to prefill
    "carried",  # draft tokens from a surviving lane
    "shared_tokens",  # of a prefix that others hold too
    "reserved_slots",
    "slots",
    "behind",  # the next in its queue
)


class Room(NamedTuple):
    kv_slots: int
    max_step_tokens: int
    cache_shape: CacheShape = CacheShape()


def reserved_slots(schedule: Method, lane_share: float = 1.0, state: float = 0.0) -> int:
    """The room that a request holds past its text, for its widest pass and its lanes."""
    in_pass = max(schedule.widest_pass, schedule.gamma + 1)
    in_lanes = most_lanes(schedule) * (schedule.gamma - 1)
    if schedule.grows_tree:  # only nodes that were pruned are in the draft's cache alone
        in_lanes = max(0, 1 + schedule.most_nodes - in_pass)
    # A recurrent state cannot be rolled back, so one is kept for each draft token.
    states = in_pass - 1 if schedule.grows_tree else schedule.gamma
    return in_pass + ceil(in_lanes * lane_share + states * state)


def enqueue(replica: Any, requests: Any, number: int) -> None:
    requests[number]["behind"] = NOBODY
    if replica["first_waiting"] == NOBODY:
        replica["first_waiting"] = number
    else:
        requests[replica["last_waiting"]]["behind"] = number
    replica["last_waiting"] = number


def takes_place(
    room: Room,
    replica: Any,
    batch: Any,
    requests: Any,
    place: int,
    tokens: int,
    preemptions: int,
    admits: bool,
) -> bool:
    """Whether `batch[place]` runs in a step that has `tokens` so far. If not, the step is complete.

    `preemptions` is the replica's count at the step's start, and `admits` whether its queue's head is ready.
    """
    budget = room.max_step_tokens - tokens
    while budget > 0:
        if place == replica["running"]:
            number = replica["first_waiting"]
            if number == NOBODY or place == len(batch) or replica["preemptions"] > preemptions or not admits:
                return False
            # Its whole prompt must fit, or it would be preempted before its first token, again and again.
            if (
                replica["slots"] + _slots_for(room, requests[number], requests[number]["unread"])
                > room.kv_slots
            ):
                return False
            replica["first_waiting"], batch[place] = requests[number]["behind"], number
            replica["running"] += 1
        if _make_room(room, replica, batch, requests, place, budget):
            return True
    return False


def take_chunk(room: Room, request: Any, tokens: int) -> int:
    """How much of its prompt a request reads, in a step that has `tokens` so far."""
    chunk = min(request["unread"], room.max_step_tokens - tokens)
    request["unread"] -= chunk
    return chunk


def free(replica: Any, request: Any) -> None:
    replica["slots"] -= request["slots"]
    request["slots"] = 0


def withdraw(replica: Any, batch: Any, requests: Any, number: int) -> None:
    """Take a request out of the batch or the queue, between steps."""
    free(replica, requests[number])
    if number in (running := list(batch[: replica["running"]])):
        running.remove(number)
        batch[: len(running)], replica["running"] = running, len(running)
        return
    before, at = NOBODY, replica["first_waiting"]
    while at != number:
        before, at = at, requests[at]["behind"]
    if before == NOBODY:
        replica["first_waiting"] = requests[number]["behind"]
    else:
        requests[before]["behind"] = requests[number]["behind"]
    if replica["last_waiting"] == number:
        replica["last_waiting"] = before


def more_slots(room: Room, request: Any, budget: int) -> int:
    """Than it holds, for a step in which it may read `budget` tokens of its prompt."""
    return max(0, _slots_for(room, request, budget) - request["slots"])


def _slots_for(room: Room, request: Any, budget: int) -> int:
    """What the request must hold in this step, in whole blocks."""
    tokens = request["input_tokens"] + request["emitted"] - max(0, request["unread"] - budget)
    slots = int(held_slots(room.cache_shape, tokens, request["shared_tokens"]))
    return (slots + request["reserved_slots"] + BLOCK_TOKENS - 1) // BLOCK_TOKENS * BLOCK_TOKENS


def _make_room(room: Room, replica: Any, batch: Any, requests: Any, place: int, budget: int) -> bool:
    """Preempt the youngest requests until the one at `place` has its slots, or is itself preempted."""
    request = requests[batch[place]]
    more = more_slots(room, request, budget)
    while replica["slots"] + more > room.kv_slots:
        replica["running"] -= 1
        number = batch[replica["running"]]
        youngest = requests[number]
        free(replica, youngest)
        if youngest["emitted"] < youngest["output_tokens"]:
            youngest["unread"] = youngest["input_tokens"] + youngest["emitted"] - youngest["shared_tokens"]
            youngest["carried"] = 0
            youngest["behind"] = replica["first_waiting"]
            if replica["first_waiting"] == NOBODY:
                replica["last_waiting"] = number
            replica["first_waiting"] = number
            replica["preemptions"] += 1
        if replica["running"] == place:
            return False
    replica["slots"] += more
    request["slots"] += more
    return True
