"""The built-in methods. To add one, write its file and list it here."""

from .adaedl import AdaEdl
from .ar import Autoregressive
from .base import Method, Setting
from .hedged import Hedged
from .lookahead import Lookahead
from .pearl import Pearl
from .specbranch import SpecBranch, WithoutBranches, WithoutHrad
from .sps import Sps
from .tree import Tree

# Simpler ones come first, since a tie goes to the earlier.
_LISTED = (
    Autoregressive,
    Sps,
    AdaEdl,
    Lookahead,
    Pearl,
    SpecBranch,
    WithoutHrad,
    WithoutBranches,
    Hedged,
    Tree,
)

BUILT_IN: dict[str, type[Method]] = {method.name: method for method in _LISTED}
METHODS = tuple(name for name, method in BUILT_IN.items() if not method.fixed)
# A method with one part taken out, under a name of its own so that it can run beside the whole.
ABLATIONS = {name: dict(method.fixed) for name, method in BUILT_IN.items() if method.fixed}

# Stored files and sweeps have their settings in this order. A new one goes after these by itself.
_STORED_ORDER = ("gamma", "k_max", "epsilon", "hrad", "stop_threshold", "lanes", "restart")
_DECLARED: dict[str, Setting] = {"hrad": SpecBranch.hrad}
for _method in _LISTED:
    for _name, _setting in _method.settings.items():
        _DECLARED.setdefault(_name, _setting)
SETTINGS: dict[str, Setting] = {name: _DECLARED[name] for name in (*_STORED_ORDER, *_DECLARED)}
