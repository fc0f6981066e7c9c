"""What a method is made of. The built-in ones and a user's own extend the same class."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

from ..support.errors import InputError

KEEP_DRAFTING = -1
MAX_GAMMA = 256
MAX_LANES = 32
# H-RAD's signals, which are also its training labels: none, some or all of the next tokens get accepted.
ALL_REJECT, USE_CONFIDENCE, ALL_ACCEPT = range(3)
# [confidence band][rank]: the chance that the emitted token has this rank. It never rises from rank 1 on.
RankOdds = Sequence[Sequence[float]]

# What the loops ask a method, by the kind of round in which they ask it.
CHAIN_DECISIONS, LANE_DECISIONS = ("trunk_length",), ("lane_count", "has_lane")
TREE_DECISIONS = ("level_width", "node_score")

_EVEN_STEPS = 10
# What a method says of itself stops holding once a subclass changes its decisions.
_NOT_INHERITED = (
    "colour",
    "reads_confidence",
    "reads_entropy",
    "stops_early",
    "closed_form",
    "closed_form_is_exact",
    "under_theorem1",
    "in_vllm",
    "is_sglangs_tree",
)


@dataclass(frozen=True, eq=False)
class Setting:
    """A number that a method reads. Its keyword, flag, sweep axis and control in the app follow from this."""

    kind: type  # int or float
    low: float
    high: float
    help: str = ""
    _: KW_ONLY
    candidates: Sequence[float] = ()  # that the search tries, rising; by default, even steps from low to high
    starts: Sequence[
        float
    ] = ()  # two of them that it sets out from; by default, a third and two thirds along
    symbol: str = ""
    title: str = ""  # a few plain words, for its control
    flag: str = ""  # a second one, beside its name's
    below: str = ""  # another setting, which it must be less than
    slider: float | None = None  # where the app's control starts; without it, the app searches
    default: float | None = None  # with it, the setting is optional, and is not searched

    def __post_init__(self) -> None:
        if self.kind not in (int, float, bool) or not -1e15 < self.low <= self.high < 1e15:
            raise InputError("A Setting takes int or float, and then its lowest and its highest value.")
        steps = (self.low + (self.high - self.low) * step / _EVEN_STEPS for step in range(_EVEN_STEPS + 1))
        values = self.candidates or [round(value, 10 if self.kind is float else None) for value in steps]
        candidates = tuple(sorted({self.checked("a candidate", value) for value in [*values, *self.starts]}))
        starts = self.starts or [candidates[third * len(candidates) // 3] for third in (1, 2)]
        object.__setattr__(self, "candidates", candidates)
        object.__setattr__(self, "starts", (self.kind(starts[0]), self.kind(starts[-1])))

    def __get__(self, schedule: object, method: type) -> Any:
        """A schedule's own value hides the declaration, so this is what the class shows."""
        return self

    def checked(self, name: str, value: Any) -> Any:
        try:
            if self.low <= value <= self.high and self.kind(value) == value:
                return self.kind(value)
        except TypeError:
            pass
        number = "a number" if self.kind is float else "a whole number"
        raise InputError(
            f"{name} should be {number} from {self.low:g} to {self.high:g}, but is {value!r:.60}"
        )


class Method:
    """A rule for when to draft, how far, and on which lanes. Its docstring's first sentence explains it.

    Declare each setting as a class attribute, and override the decisions that differ from plain speculation.
    An instance, with a value for each setting, is a schedule. Decisions read those values from `self`, must
    keep no state, and run much faster in the simulator if numba can compile them.
    """

    name: ClassVar[str]  # by default the class's, as in joint-confidence
    plain_name: ClassVar[str]  # for sentences and charts; by default its name
    colour: ClassVar[str] = "#8B5A2B"
    has_lanes: ClassVar[bool] = False  # whether the draft works on during the target's pass
    grows_tree: ClassVar[bool] = False  # whether the draft, working alone, writes a tree and not a chain
    uses_draft: ClassVar[bool] = True
    replays_passes: ClassVar[bool] = False  # it guesses for itself, so only its own recording can simulate it
    # Turning these off saves work, in the engine and in the serving simulator.
    reads_confidence: ClassVar[bool] = True
    reads_entropy: ClassVar[bool] = True
    # Its speedup at unit costs, from α, γ and c. An exact one holds for all its settings, and chooses γ.
    closed_form: ClassVar[Any] = None
    closed_form_is_exact: ClassVar[bool] = False
    under_theorem1: ClassVar[bool] = False
    in_vllm: ClassVar[bool] = False
    is_sglangs_tree: ClassVar[bool] = False  # with ε = 0
    assumed: ClassVar[Mapping[str, float]] = {}  # by a forecast, and where a plan's search starts
    fixed: ClassVar[Mapping[str, Any]] = {}  # by an ablation

    gamma: Any = Setting(
        int,
        1,
        MAX_GAMMA,
        "Draft tokens per round, at most.",
        candidates=(*range(1, 13), 14, 16, 20, 24, 32, 48, 64),
        # A short γ without an early stop and a long γ with one are two peaks, so the search starts near both.
        starts=(4, 8),
        symbol="γ",
        title="draft length",
    )
    hrad: Any = False
    verified_tokens: Any = 0
    settings: ClassVar[dict[str, Setting]]  # all that it declares or inherits, but the switch for H-RAD

    def trunk_length(self, confidences: Sequence[float], entropies: Sequence[float], signal: int) -> int:
        """How many of the drafted tokens the target verifies, or KEEP_DRAFTING to see one more first.

        It is asked before each draft step. The sequences have an entry for each token drafted so far, so they
        start empty, or with a lane that survived. Drafting stops by itself at γ tokens, or γ − 1 with lanes.
        """
        return KEEP_DRAFTING

    def lane_count(self, confidence: float) -> int:
        """How many lanes a round has, given the confidence at its branch point."""
        return 1

    def has_lane(
        self, odds: RankOdds, confidences: Sequence[float], agreed: int, rank: int, lanes: int
    ) -> bool:
        """Whether a lane bets that `agreed` trunk tokens pass, and that the next token has this rank.

        `confidences` covers the trunk and the branch point. It must hold for just `lanes` outcomes, and for a
        rank above 1 only if it holds for the rank before. Rank 0 can only follow the whole trunk.
        """
        return agreed == len(confidences) - 1 and rank < lanes

    def level_width(self, depth: int) -> int:
        """The most nodes that a tree has at this depth, from 1 to MAX_LANES. The root's children are at 1."""
        return 1

    def node_score(self, chance: float, depth: int, rank: int) -> float:
        """A tree's level keeps the nodes with the highest scores above 0, and a node's children by rank.

        `chance` is that of the emitted text reaching the node, and `rank` its token's among its siblings.
        """
        return chance

    def stops_early(self, signal: int) -> bool:
        """Whether what a draft step shows can end the drafting. If not, a GPU need not wait for the host."""
        return True

    def in_a_batch(self) -> Self:
        """The schedule above batch 1, where all would wait while the draft works alone for one request."""
        return self

    @property
    def most_nodes(self) -> int:
        """In a tree, before any pruning and without its root."""
        depths = range(1, self.gamma + 1) if self.grows_tree else ()
        return sum(level_width(self, depth) for depth in depths)

    @property
    def widest_pass(self) -> int:
        if self.grows_tree:
            return min(1 + self.most_nodes, self.verified_tokens or 1 + self.most_nodes)
        return self.gamma + (not self.has_lanes)

    @property
    def reach(self) -> int:
        """How far past the committed text a round may write."""
        return 2 * self.gamma - 1 if self.has_lanes else self.gamma

    def __init__(self, **values: Any) -> None:
        vars(self).update({"hrad": False} | values)

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower().strip("_")
        if "plain_name" not in vars(cls):
            cls.plain_name = cls.name
        names = dict.fromkeys(
            name
            for parent in reversed(cls.__mro__)
            for name, one in vars(parent).items()
            if name != "hrad" and isinstance(one, Setting)
        )
        cls.settings = {name: one for name in names if isinstance(one := getattr(cls, name, None), Setting)}
        if "fixed" not in vars(cls):
            for name in set(_NOT_INHERITED) - set(vars(cls)):
                setattr(cls, name, vars(Method)[name])

    @classmethod
    def takes_hrad(cls) -> bool:
        return isinstance(cls.hrad, Setting)

    @classmethod
    def usual(cls) -> dict[str, float]:
        """A value for each setting but γ: as assumed, or its default, or else where the search starts."""
        values = {
            name: one.starts[0] if one.default is None else one.default for name, one in cls.settings.items()
        }
        return {name: one for name, one in (values | dict(cls.assumed)).items() if name != "gamma"}

    @classmethod
    def reads_odds(cls) -> bool:
        return cls.grows_tree or cls.has_lane is not Method.has_lane

    def with_values(self, **values: Any) -> Self:
        return type(self)(**vars(self) | values)


def level_width(schedule: Method, depth: int) -> int:
    return min(max(1, int(schedule.level_width(depth))), MAX_LANES)


def geometric_sum(alpha: float, terms: int) -> float:
    """1 + α + … Closed forms use it for (1 − α^n) ÷ (1 − α), so that they hold at α = 1."""
    return sum(alpha**power for power in range(terms))
