import subprocess
import sys

import numpy as np
import pytest

from phyloq import InputError
from phyloq.io.newick import parse_newick
from phyloq.io.tables import Traits
from phyloq.spec.model_spec import read_spec
from phyloq.spec.section import Inputs

NEAR = {"near": "near.csv"}
PAIR = ["place", "size"]


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "near.csv").write_text(",c,a,b\nb,4,3,\nc,,5,6\na,2,,1\n")
    (tmp_path / "people.csv").write_text("a,0\nb,2\nc,4\n")
    (tmp_path / "flat.csv").write_text("a,1\nb,1\nc,1\n")

    def planned(newick="((w:1,x:1):1,(y:1,z:1):1);", **keys):
        tree = parse_newick(newick)
        columns = {"place": ["a", "b", "c", "a|b"], "size": "SLLS", "one": "aaaa", "mass": [1.5, 2, 3, 4]}
        inputs = Inputs(tree.names, [tree], traits=Traits.from_columns("wxyz", columns))
        return read_spec({"discrete": {"column": "place", **keys}}).plan(inputs)["discrete"]

    return planned


def matrix_of(plan):
    return plan.process.chain(
        {parameter.name: parameter.value for parameter in plan.process.parameters}
    ).matrix


@pytest.mark.parametrize(
    "given",
    [
        "near.csv",
        [1, 2, 3, 4, 5, 6],
        [[-30, 10, 20], [30, -70, 40], [50, 60, -110]],
        {"b": {"a": 3, "c": 4}, "a": {"b": 1, "c": 2}, "c": [5, 6, 0]},
        {"c->b": 6, "a->b": 1, "a->c": 2, "b->a": 3, "b->c": 4, "c->a": 5},
        {"start": [[0, 1, 2], [3, 0, 4], [5, 6, 0]]},
    ],
)
def test_every_way_to_write_relative_rates(plan, given):
    expected = np.array([[-3, 1, 2], [3, -7, 4], [5, 6, -11]]) / 7
    np.testing.assert_allclose(matrix_of(plan(relative_rates=given)), expected)


@pytest.mark.parametrize(("role", "axis"), [("origin", 1), ("destination", 0)])
def test_a_value_for_each_state_is_standardised_over_the_cells(plan, role, axis):
    found = matrix_of(plan(predictors={"people": {"file": "people.csv", "as": role}}, coefficients=1))
    weights = np.expand_dims(np.exp(np.array([0, 2, 4]) / np.std([0, 0, 2, 2, 4, 4], ddof=1)), axis) * (
        1 - np.eye(3)
    )
    np.testing.assert_allclose(found.clip(0), 3 * weights / weights.sum())


def test_states_that_no_tip_has(plan):
    planned = plan(states=["NO", "c", "b", "a"], root={"NO": 1})
    assert planned.allowed.tolist() == [[0, 0, 0, 1], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 1, 1]]
    assert planned.process.root.tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"column": None}, "name one column"),
        ({"column": "one"}, "has 1 state"),
        ({"column": "mass"}, "holds measurements"),
        ({"states": ["a", "b", "c", "b"]}, "lists 'b' twice"),
        ({"model": "ARD", "predictors": NEAR}, "predictors: is for log-linear or gp"),
        ({"model": "gp"}, "needs at least one"),
        ({"model": "ER", "relative_rates": 1}, "only one rate"),
        ({"model": "SYM", "relative_rates": "near.csv"}, "a->b is 1, but differs"),
        ({"relative_rates": "near.csv", "forbidden": ["b->c"]}, "b->c is 4, but is forbidden"),
        ({"relative_rates": 0}, "all are 0"),
        ({"forbidden": ["a->d"]}, "is not a transition"),
        ({"forbidden": ["a<->b", "a<->c", "b <-> c"]}, "no transition"),
        ({"forbidden": ["a<->c", "b<->c"]}, "no history of place"),
        ({"forbidden": ["a->c", "b->c"], "root": [1, 0, 0]}, "no history of place"),
        ({"forbidden": ["a->c", "b->c"], "root": "stationary"}, "no history of place"),
        ({"relative_rates": [1, 0, 1, 0, 0, 0]}, "no history of place"),
        ({"forbidden": ["a<->b", "a->c", "b->c"], "root": "stationary"}, "no single stationary"),
        ({"forbidden": ["a->b"], "tied": [["a->b", "b->c"]]}, "has a forbidden transition"),
        ({"root": "flat"}, "discrete.root"),
        ({"dependence": "dependent"}, "is for two traits"),
        ({"column": PAIR, "predictors": NEAR}, "is for one trait"),
        ({"column": PAIR, "tied": [["place:a->b", "size:S->L"]]}, "of one trait"),
        ({"predictors": {"x": {"file": "people.csv", "as": "origin", "transform": "log"}}}, "no logarithm"),
        ({"predictors": {"x": {"file": "flat.csv", "as": "origin"}}}, "explains nothing"),
        ({"model": "gp", "predictors": NEAR, "length_scale": 1e-4}, "too short"),
        ({"newick": "((w:0,x:0):1,(y:1,z:1):1);"}, "'w'.* 'x' differ in place .* length 0"),
        ({"newick": "((w:1,x:0):0,(y:0,z:1):0);"}, "'x'.* 'y' differ in place .* length 0"),
    ],
)
def test_bad_specs(plan, keys, message):
    with pytest.raises(InputError, match=message):
        plan(**keys)


def test_reading_the_section_needs_no_compiler():
    check = "import sys, phyloq.spec.discrete; sys.exit('numba' in sys.modules or 'scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
