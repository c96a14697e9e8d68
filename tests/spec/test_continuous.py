import numpy as np
import pytest

from phyloq.core.errors import InputError
from tests.models.continuous.dense import build
from tests.trees import AWKWARD_TREES, tree_from

TREE = AWKWARD_TREES["binary"]
VALUES = np.random.default_rng(0).normal(5, 2, (12, 2))
OU = {"model": "OU"}
GAMMA = {"prior": {"distribution": "gamma", "shape": 2, "rate": 3}}


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"drift": [[-1, 0], [0, -1]]}, "no meaning under Brownian motion"),
        ({"root": "stationary"}, "BM has no root 'stationary'"),
        ({"columns": ["x0", "x0"]}, "listed twice"),
        ({"columns": ["x0", "x7"]}, "no column 'x7'"),
        ({"columns": None}, "say which to model"),
        ({"diffusion": [[1, 0.5], [0, 1]]}, "must be symmetric"),
        ({"diffusion": [[1, 2], [2, 1]]}, "negative eigenvalue"),
        ({"diffusion": [[1, 0], [0, 0]]}, "variance above 0"),
        ({"diffusion": GAMMA}, "Choose from lkj"),
        ({"measurement_error": "x0_se"}, "columns: .x0_se."),
        ({"measurement_error": [-1, 1]}, "must not be negative"),
        ({"measurement_error": {"columns": ["gappy"]}}, "a column for each"),
        ({"measurement_error": {"columns": ["gappy", "gappy"]}}, "'gappy' for 't3' is missing"),
        (OU | {"drift": [[1, 0], [0, 2]]}, "minus mvMORPH's alpha"),
        (OU | {"drift": GAMMA}, "choose another drift_form"),
        (OU | {"regimes": {}}, "either {column"),
        (OU | {"regimes": {"tips": {"t0": "a"}}}, "has nothing for 't1'"),
    ],
)
def test_refusals(section, message):
    gappy = np.where(np.arange(12) == 3, np.nan, 0.1)
    with pytest.raises(InputError, match=message):
        build(TREE, VALUES, {"gappy": gappy}, **section)


@pytest.mark.parametrize(
    ("third", "message"),
    [
        (np.ones(12), "one value at every tip"),
        (VALUES @ [1, -2], "determine one another"),
        (np.nan * VALUES[:, 0], "no values"),
    ],
)
def test_data_without_a_maximum(third, message):
    with pytest.raises(InputError, match=message):
        build(TREE, np.column_stack([VALUES, third]))


def test_tips_at_no_distance():
    tree = tree_from([4, 4, 5, 6, 5, 6, -1], [0, 0, 0.4, 0.7, 0.4, 0.3, 0])
    values = np.array([[1.0], [1.5], [2.0], [4.0]])
    with pytest.raises(InputError, match="'t0' and 't1' are at no distance"):
        build(tree, values)
    model = build(tree, values, measurement_error="estimate")
    assert np.isfinite(model.log_likelihood(model.values))

    values[1] = 1.0
    twins, single = (
        build(tree, values),
        build(tree_from([3, 3, 4, 4, -1], [0.4, 0.4, 0.7, 0.3, 0]), values[1:]),
    )
    assert twins.log_likelihood(twins.values) == pytest.approx(single.log_likelihood(twins.values))
    assert "counted once" in twins.components[0].design.notes[0]


def test_a_tip_on_the_root_needs_a_root_that_is_not_a_point():
    tree, values = tree_from([4, 3, 3, 4, -1], [0, 0.2, 0.3, 0.1, 0]), np.array([[1.0], [2.0], [4.0]])
    with pytest.raises(InputError, match="root: integrated"):
        build(tree, values)
    model = build(tree, values, root="integrated")
    assert np.isfinite(model.log_likelihood(model.values))


def test_standardize_restates_priors_in_the_tables_units():
    normal = {"prior": {"distribution": "normal", "mean": 1, "sd": 2}}
    lkj = {"prior": {"distribution": "lkj", "concentration": 1, "shape": 0.5, "scale": 0.5}}
    model = build(TREE, VALUES, standardize=True, drift=normal, optimum=normal, diffusion=lkj, **OU)
    drift, diffusion, optimum = (parameter.prior.arguments for parameter in model.parameters)
    spread = VALUES.std(axis=0, ddof=1)
    np.testing.assert_allclose(optimum["mean"], VALUES.mean(axis=0) + spread)
    np.testing.assert_allclose(diffusion["rate"], 2 / spread**2)
    np.testing.assert_allclose(drift["sd"], 2 * np.outer(spread, 1 / spread).ravel())


def test_regimes_by_parsimony():
    tree = tree_from([5, 5, 6, 7, 8, 6, 7, 8, -1], np.ones(9))
    model = build(tree, VALUES[:5], {"diet": ["b", "b", "?", "a", "a"]}, regimes={"column": "diet"}, **OU)
    assert [pieces[0][0] for pieces in model.components[0].painting] == [1, 1, 0, 0, 0, 1, 0, 0, 0]


def test_a_simmap_of_another_topology(tmp_path):
    (tmp_path / "map.tre").write_text("((t0:{a,1},t1:{a,1}):{a,1},t2:{b,1:a,1});")
    with pytest.raises(InputError, match="another topology"):
        build(
            tree_from([4, 3, 3, 4, -1], np.ones(5)),
            VALUES[:3],
            regimes={"simmap": tmp_path / "map.tre"},
            **OU,
        )
