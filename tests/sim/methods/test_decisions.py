import math

import pytest

from specbranch.analysis import predict
from specbranch.sim import InputError, Method
from specbranch.sim.methods import Pearl, SpecBranch, Tree
from specbranch.sim.methods.lookup import register


def anything(self, *arguments):
    return 2


@pytest.mark.parametrize(
    ("parent", "members", "message"),
    [
        (Method, {"lane_count": anything}, "lane_count would never be asked.*has_lanes = True"),
        (Method, {"has_lane": anything}, "has_lane would never be asked"),
        (Method, {"level_width": anything}, "level_width would never be asked.*Tree"),
        (Pearl, {"node_score": anything}, "node_score would never be asked"),
        (Tree, {"trunk_length": anything}, "a tree has no trunk"),
        (Tree, {"lane_count": anything}, "lane_count would never be asked"),
        (Tree, {"has_lanes": True}, "cannot both"),
        (Method, {"has_lane": True}, "switch for lanes is has_lanes"),
        (Method, {"verified_tokens": 4}, "would prune nothing"),
        (Method, {"trunk_len": anything}, "Did you mean trunk_length"),
        (Tree, {"nodeScore": anything}, "Did you mean node_score"),
        (Method, {"grow_tree": True}, "Did you mean grows_tree"),
    ],
)
def test_a_decision_that_cannot_take_effect_is_refused(parent, members, message):
    with pytest.raises(InputError, match=message):
        register(type("Ineffective", (parent,), members))


def test_an_inherited_decision_or_a_helper_with_a_like_name_is_no_mistake():
    class Serial(SpecBranch):
        has_lanes = False

    class Helped(Method):
        def trunk_lengths(self):
            return 1

        def trunk_length(self, confidences, entropies, signal):
            return min(len(confidences), self.trunk_lengths())

    assert [register(Serial), register(Helped)] == ["serial", "helped"]


@pytest.mark.parametrize(
    ("parent", "members", "message"),
    [
        (Method, {"should_stop": anything}, "Nothing calls mistaken's should_stop"),
        (
            Method,
            {"trunk_length": lambda self, c, e, s: c[-1]},
            r"\(\[\], \[\], 1\) failed at test_.*line \d+: Index",
        ),
        (Method, {"trunk_length": lambda self, c, e, s: None}, "gave None.*KEEP_DRAFTING"),
        (Method, {"trunk_length": lambda self, c, e, s: len(c) > 2}, "gave False"),
        (Tree, {"node_score": lambda self, chance: chance}, "takes 2 positional arguments"),
        (Tree, {"node_score": lambda self, chance, depth, rank: math.log(chance)}, "above 0"),
        (Tree, {"level_width": lambda self, depth: [4, 2, 1][depth]}, r"level_width\(3\) failed"),
        (Tree, {"level_width": lambda self, depth: 100}, "at most 32"),
    ],
)
def test_a_mistake_in_a_decision_is_named_before_any_work(parent, members, message):
    with pytest.raises(InputError, match=message):
        predict(0.7, 9, method=type("Mistaken", (parent,), members), gamma=4)
