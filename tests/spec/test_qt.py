"""What the `qt` section refuses, and how it says so."""

import numpy as np
import pytest

from phyloq.core.errors import InputError
from phyloq.core.options import FitOptions
from phyloq.io.tables import Traits
from phyloq.spec.model_spec import read_spec
from phyloq.spec.section import Inputs
from tests.models.sequence.twin import random_alignment
from tests.trees import random_tree

TREE = random_tree(12)


def plan(changes, trees=(TREE,), **options):
    spec = read_spec({"sequence": {"model": "HKY"}, "discrete": {}, "qt": {}} | changes)
    traits = Traits.from_columns(TREE.names, {"trait": list("ab" * 6)})
    alignment = random_alignment(TREE.names, 20, variable=True)
    return spec.plan(Inputs(TREE.names, trees, alignment, traits=traits, options=FitOptions(**options)))


def test_it_is_one_plan_with_algorithm_2_and_the_test_by_default():
    plans = plan({"qt": {"lambda": 0.2}})
    assert list(plans) == ["qt"] and plans["qt"].algorithm == "2" and plans["qt"].test
    assert plans["qt"].settings["qt.lambda"].fixed and not plans["qt"].settings["qt.nu"].fixed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"qt": {"algorithm": 3}}, "qt.algorithm"),
        ({"qt": {"algorithm": 1, "p": 0.1}}, "qt.p: belongs to algorithm 2"),
        ({"qt": {"p": 1.5}}, "between 0 and 1"),
        ({"qt": {"nu": -1}}, "must not be negative"),
        ({"discrete": {"rate": 1}}, "qt.lambda is the phenotype's own rate"),
        ({"discrete": {"gradient": "approximate"}}, "exact gradient"),
        ({"discrete": {"states": ["a", "b", *range(30)]}, "qt": {"algorithm": "product"}}, "128 pairs"),
        ({"sequence": {}}, "needs a named model"),
        ({"sequence": {"model": "UNREST"}}, "reversible"),
        ({"sequence": {"model": "GTR+ASC"}}, "constant sites"),
        ({"clock": {}}, "dated from other data"),
    ],
)
def test_a_model_that_qt_cannot_fit_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        plan(changes)


@pytest.mark.parametrize(
    ("length", "fault"), [(np.nan, "no branch lengths"), (0, "length 0"), (1, "without times")]
)
def test_a_tree_without_usable_lengths_is_refused(length, fault):
    with pytest.raises(InputError, match=f"{fault}.*dated from other data"):
        plan({}, [TREE.with_lengths(np.append(np.full(TREE.root, float(length)), 0))])


@pytest.mark.parametrize(
    "request_", [{"trees": ()}, {"search": True}, {"bootstrap": 100}, {"ancestral": True}]
)
def test_what_needs_another_tree_or_another_model_is_refused(request_):
    with pytest.raises(InputError, match=r"^qt: "):
        plan({}, **request_)
