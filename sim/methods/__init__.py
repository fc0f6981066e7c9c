"""When to draft, how far, and on which lanes. A method knows no tensors, clocks or processes.

- `ar`, `sps`, `adaedl`, `lookahead`, `pearl`, `specbranch`, `hedged`, `tree`: one method each
- `base`: `Method` and `Setting`, which they and a user's own method are made of
- `table`: the list of the built-in ones
- `lookup`: a method by its name, class, file or entry point
- `decisions`: the refusal of a method with a decision that would never be asked
- `rehearsal`: a first call of a user's decisions, which names their mistakes
- `settings`: what a user fixed, and a method's full settings
- `keywords`: the settings as keyword arguments
- `rules`: what every method's round has in common
- `lanes`: how many lanes a round has, and which outcomes get one
- `levels`: how a tree grows, and what a walk down it commits
"""

from .adaedl import AdaEdl
from .ar import Autoregressive
from .base import ALL_ACCEPT, ALL_REJECT, KEEP_DRAFTING, USE_CONFIDENCE, Method, Setting
from .hedged import Hedged
from .lookahead import Lookahead
from .pearl import Pearl
from .specbranch import SpecBranch
from .sps import Sps
from .tree import Tree

__all__ = [
    "ALL_ACCEPT",
    "ALL_REJECT",
    "KEEP_DRAFTING",
    "USE_CONFIDENCE",
    "AdaEdl",
    "Autoregressive",
    "Hedged",
    "Lookahead",
    "Method",
    "Pearl",
    "Setting",
    "SpecBranch",
    "Sps",
    "Tree",
]
