import json

import pytest

from benchmarks import family_defaults
from benchmarks.model_sizes import CASES, errors_of
from specbranch.data import SHIPPED
from specbranch.sim.costs.models import families


@pytest.mark.parametrize("family", sorted(CASES))
@pytest.mark.slow
def test_parameters_cache_and_state_are_those_of_transformers(family):
    errors = errors_of(family)
    assert max(errors) < 0.02, errors


def test_the_families_that_pass_for_checked_are_the_checked_ones():
    assert set(CASES) == families.CHECKED
    assert set(families.SAME_CODE.values()) <= families.CHECKED


def test_the_shipped_defaults_are_those_that_the_script_writes():
    shipped = json.loads((SHIPPED / "catalog" / "families.json").read_bytes())
    wanted = family_defaults.named_in_sizing()
    assert shipped["defaults"] == {one: family_defaults.defaults_of(one, wanted) for one in families.CHECKED}
