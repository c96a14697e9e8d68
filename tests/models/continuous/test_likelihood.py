import numpy as np
import pytest

from phyloq.models.coordinates import Coordinates
from tests.models.continuous import dense
from tests.trees import AWKWARD_TREES, differences, random_tree, tree_from

FORMS = ["general", "orthogonal", "symmetric", "diagonal", "sheared"]
TREE = random_tree(14, 7, max_degree=3, mean_length=0.3)


def traits(tree, size, missing=0.15, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(2, 1, (tree.num_tips, size)) * np.geomspace(1, 3, size)
    values[2:][rng.random(values[2:].shape) < missing] = np.nan
    return values


def component_of(tree, values, form="general", **section):
    section = {"model": "OU", **section} | ({} if form in ("sheared", "general") else {"drift_form": form})
    component = dense.build(tree, values, **section).components[0]
    if form == "sheared":
        drift = component.drift_of_form(form, True)
        drift.start_at(component.drift.matrix(starts(component)), False)
        component = component.with_drift(drift)
    return component


def starts(component):
    return {parameter.name: parameter.value for parameter in component.parameters}


def check(component, values=None, shake=0.3, for_optimiser=False, tolerance=1e-6):
    """The value against the dense Gaussian, and every gradient against differences."""
    values, lengths = starts(component) | (values or {}), component.tree.lengths
    coordinates = Coordinates(component.parameters, values, for_optimiser)
    x = coordinates.vector(values) + shake * np.random.default_rng(1).normal(size=coordinates.size)
    values = coordinates.values(x)
    value, gradients, for_lengths = component.evaluate(values, lengths)
    assert value == pytest.approx(dense.log_likelihood(component, values, lengths), rel=1e-9)
    assert component.log_likelihood(values, lengths) == value

    expected = differences(lambda x: component.log_likelihood(coordinates.values(x), lengths), x)
    assert_close(coordinates.pull_back(x, values, gradients), expected, tolerance)
    # One-sided, so that it holds at a length of 0.
    step = 1e-4 * lengths[lengths > 0].min()
    weights = np.array([-25, 48, -36, 16, -3]) / (12 * step)
    expected = [
        weights @ [component.log_likelihood(values, lengths + k * move) for k in range(5)]
        for move in step * np.eye(len(lengths))
    ]
    assert_close(for_lengths, np.array(expected), tolerance)


def assert_close(found, expected, tolerance):
    np.testing.assert_allclose(
        found, expected, rtol=tolerance, atol=tolerance * np.abs(expected).max(initial=0) / 10
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("root", ["optimum", "estimate", "stationary", "conjugate"])
def test_every_form_and_root(form, size, root):
    check(component_of(TREE, traits(TREE, size), form, root=root))


@pytest.mark.parametrize("form", FORMS)
def test_the_optimisers_coordinates(form):
    check(component_of(TREE, traits(TREE, 5), form, measurement_error="estimate"), for_optimiser=True)


@pytest.mark.parametrize("root", ["estimate", "integrated", [1, 2, 3]])
def test_brownian_motion(root):
    check(component_of(TREE, traits(TREE, 3), model="BM", root=root))


@pytest.mark.parametrize("name", AWKWARD_TREES)
@pytest.mark.parametrize("form", ["general", "orthogonal"])
def test_awkward_trees(name, form):
    tree = AWKWARD_TREES[name]
    diffusion = (np.array([[1, 0.3, 0], [0.3, 2, -0.4], [0, -0.4, 3]]) / tree.lengths.mean()).tolist()
    check(component_of(tree, traits(tree, 3), form, diffusion=diffusion))


@pytest.mark.parametrize("form", ["general", "orthogonal"])
@pytest.mark.parametrize("short", [0, 1e-14, 1e-8])
def test_exact_tips_on_branches_down_to_zero(form, short):
    """Tips 0 and 1 are at no distance and complement each other; tip 3 is its own ancestor."""
    tree = tree_from([6, 6, 7, 8, 8, 9, 7, 9, 9, -1], [0, 0, 0.3, 0, 0.4, 0.5, 0.2, 0, 0.3, 0])
    values = traits(tree, 3, missing=0)
    values[0, 1:] = values[1, 0] = np.nan
    component = component_of(tree, values, form)
    check(component)
    lengths, values = np.where(tree.lengths == 0, short, tree.lengths), starts(component)
    found, limit = component.evaluate(values, lengths), component.evaluate(values, tree.lengths)
    assert found.log_likelihood == pytest.approx(dense.log_likelihood(component, values, lengths), rel=1e-9)
    assert_close(found.length_gradient, limit.length_gradient, 1e-9 + 1e4 * short)
    for name, gradient in found.gradients.items():
        assert_close(gradient, limit.gradients[name], 1e-9 + 1e4 * short)


@pytest.mark.parametrize("gap", [-0.3, -1e-9, 0, 1e-9, 0.3])
def test_across_the_boundary_between_real_and_complex(gap):
    component = component_of(TREE, traits(TREE, 2), "orthogonal")
    radius = 2.0 * component.scales.height
    values = {"pull": 2.0, "tilt": 0.4, "spin": radius * np.sin(0.4) + gap}
    check(component, {f"continuous.{name}": np.array([value]) for name, value in values.items()}, shake=0)


def test_a_defective_drift():
    jordan = [[-1, 2, 0], [0, -1, 2], [0, 0, -1]]
    check(component_of(TREE, traits(TREE, 3), drift={"start": jordan}, root="stationary"), shake=0)


@pytest.mark.parametrize("pull", [1e-9, 1e-6, 1e-4, 1e-2, 20])
@pytest.mark.parametrize("spin", [0, 3])
def test_weak_and_strong_pull(pull, spin):
    component = component_of(TREE, traits(TREE, 3), "orthogonal")
    values = starts(component) | {
        "continuous.pull": np.array([pull, pull]),
        "continuous.spin": np.array([spin * 1.0]),
    }
    check(component, values, shake=0)

    def at(shift):
        return component.log_likelihood(values | {"continuous.pull": pull + shift}, TREE.lengths)

    # In the pull itself, not its logarithm, which would hide any error near 0.
    found = component.evaluate(values, TREE.lengths).gradients["continuous.pull"]
    assert_close(found, differences(at, np.zeros(2), 1e-5 * max(pull, 1)), 1e-6)


def test_many_traits():
    tree = random_tree(30, 8)
    check(component_of(tree, traits(tree, 11), "orthogonal", root="stationary"), shake=0.05)


def test_regimes_and_known_errors():
    rng = np.random.default_rng(2)
    others = {"habitat": rng.choice(["a", "b", "c", "?"], 14), "e0": rng.random(14), "e1": rng.random(14)}
    errors = {"columns": ["e0", "e1"], "extra": "estimate"}
    for form in "general", "orthogonal":
        check(
            component_of(
                TREE,
                traits(TREE, 2),
                form,
                others=others,
                regimes={"column": "habitat"},
                measurement_error=errors,
            )
        )


def test_regimes_that_change_along_a_branch(tmp_path):
    path = tmp_path / "map.tre"
    path.write_text(
        "((t0:{a,0.1:b,0.2:a,0.1},gone:{a,0.3}):{b,0.1:a,0.1},(t1:{b,0.3},t2:{b,0.1:a,0.3}):{b,0.2});"
    )
    tree = tree_from([4, 3, 3, 4, -1], [1.2, 0.6, 0.8, 0.4, 0])
    component = component_of(tree, traits(tree, 2, 0), "orthogonal", regimes={"simmap": str(path)})
    regimes, shares = zip(*component.painting[0], strict=True)
    assert regimes == (1, 0, 0, 1, 0)
    assert shares == pytest.approx(np.array([1, 1, 1, 2, 1]) / 6)
    assert component.painting[-1] == [(1, 1.0)]
    check(component)


@pytest.mark.parametrize("root", ["optimum", "stationary"])
def test_reconstruction(root):
    component = component_of(TREE, traits(TREE, 3), "orthogonal", root=root, measurement_error=[0, 0.2, 0.1])
    values = starts(component) | {"continuous.spin": np.array([4.0])}
    means, variances = component.likelihood.reconstruct(component.dynamics(values, True), TREE.lengths, False)
    expected = dense.conditional(component, values, TREE.lengths)
    np.testing.assert_allclose(
        component.scales.centre + component.scales.spread * means, expected[0], atol=1e-9
    )
    np.testing.assert_allclose(component.scales.spread**2 * variances, expected[1], atol=1e-9)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_stable_bijection_and_its_jacobian(size):
    transform = component_of(TREE, traits(TREE, size)).parameters[0].transform
    points, logs = np.random.default_rng(3).normal(size=(2, size * size)), []
    for x in points:
        value = transform.value(x)
        assert np.linalg.eigvals(value.reshape(size, size)).real.max() < 0
        np.testing.assert_allclose(transform.coordinates(value), x, atol=1e-8)
        total, gradient = transform.log_jacobian(x, value)
        logs.append(total - np.linalg.slogdet(differences(transform.value, x))[1])
        assert_close(
            gradient, differences(lambda x: transform.log_jacobian(x, transform.value(x))[0], x), 1e-6
        )
    assert logs[0] == pytest.approx(logs[1], abs=1e-6)


@pytest.mark.parametrize("form", FORMS[:4])
def test_each_gauge_rises_with_its_number_and_has_its_gradient(form):
    component = component_of(TREE, traits(TREE, 4), form, measurement_error="estimate", root="estimate")
    coordinates, gauges = Coordinates(component.parameters, {}), component.gauges()
    points = coordinates.vector(starts(component)) + np.random.default_rng(2).normal(
        0, 0.5, (4, coordinates.size)
    )
    draws, direction = [coordinates.values(x) for x in points], points[1] - points[2]
    numbers = [component.summarise(values, None) for values in draws]
    for name in numbers[0]:
        score, gradients = gauges[name].score, gauges[name].score(draws[0])[1]
        ordered = sorted((score(values)[0], each[name]) for values, each in zip(draws, numbers, strict=True))
        assert np.diff(ordered, axis=0).min() >= 0
        ahead, behind = (score(coordinates.values(points[0] + h * direction))[0] for h in (1e-6, -1e-6))
        slope = coordinates.pull_back(points[0], draws[0], gradients) @ direction
        assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("size", [2, 3])
def test_jumps_of_a_general_drift_keep_its_prior(size):
    """With no likelihood, they must neither speed the drift up nor slow it down."""
    drift, rng = component_of(TREE, traits(TREE, size)).drift, np.random.default_rng(0)
    widths = drift.parameters[0].prior.arguments["scale"].reshape(size, size) / drift.scales.drift_unit
    matrices, changes = widths * rng.standard_t(4, (6000, size, size)), []
    for matrix in matrices[np.linalg.eigvals(matrices).real.max(axis=1) < 0][:600]:
        values = drift.nearest(matrix)
        for propose in drift.jumps(values, np.eye(size) + 1, rng):
            proposed, log_ratio = propose(values)
            values = proposed if -rng.exponential() < log_ratio else values
        changes.append(np.log(np.linalg.det(drift.matrix(values)) / np.linalg.det(matrix)))
    assert np.std(changes) > 0.5
    assert abs(np.mean(changes)) < 3 * np.std(changes) / len(changes) ** 0.5


@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize("size", [1, 4, 5])
def test_each_form_finds_the_parameters_of_its_own_matrices(form, size):
    drift = component_of(TREE, traits(TREE, size)).drift_of_form(form, False)
    coordinates = Coordinates(drift.parameters, {p.name: p.value for p in drift.parameters})
    matrix = drift.matrix(coordinates.values(np.random.default_rng(4).normal(size=coordinates.size)))
    np.testing.assert_allclose(drift.matrix(drift.nearest(matrix)), matrix, atol=1e-9)


def test_simulated_tips_have_the_models_moments():
    tree = AWKWARD_TREES["one_child_nodes"]
    section = {
        "drift": [[-1, 6], [-5, -2]],
        "diffusion": [[4, 1], [1, 0.5]],
        "optimum": [1, -2],
        "root": [3, 0],
    }
    model = dense.build(tree, size=2, model="OU", measurement_error=[0.5, 0], **section)
    component, rng = model.components[0], np.random.default_rng(5)
    draws = [
        list(component.simulate(model.values, tree.lengths, rng, False).traits.values()) for _ in range(4000)
    ]
    mean, covariance, errors = dense.joint(component, model.values, tree.lengths)
    factor = np.linalg.cholesky(covariance[:6, :6] + np.diag(errors))
    whitened = np.linalg.solve(factor, (np.transpose(draws, (0, 2, 1)).reshape(-1, 6) - mean[:6]).T)
    np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=0.06)
    np.testing.assert_allclose(np.cov(whitened), np.eye(6), atol=0.08)
