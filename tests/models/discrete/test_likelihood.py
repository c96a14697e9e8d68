import pickle

import numpy as np
import pytest
from scipy.stats import poisson

from phyloq.models.discrete.history import simulate_history
from phyloq.models.discrete.likelihood import Pruning
from phyloq.models.discrete.uniformised import branch_gradients
from tests.models.discrete import twin
from tests.trees import AWKWARD_TREES, random_tree, tree_from


def assert_near(found, expected, relative=1e-6):
    np.testing.assert_allclose(found, expected, rtol=0, atol=relative * max(np.abs(expected).max(), 1e-3))


def assert_matches_twin(tree, allowed, matrix, root):
    gradient, below, above, posterior = Pruning(tree, allowed).messages(matrix, root, tree.lengths)
    by_branch, for_root, for_lengths, probabilities = twin.gradients(tree, allowed, matrix, root)
    assert gradient.log_likelihood == pytest.approx(
        twin.log_likelihood(tree, allowed, matrix, root), abs=1e-8
    )
    assert_near(gradient.matrix, by_branch.sum(axis=0))
    assert_near(gradient.root, for_root)
    assert_near(gradient.lengths[:-1], for_lengths[:-1])
    assert_near(posterior, probabilities)
    assert_near(branch_gradients(matrix, tree.lengths, above, below), by_branch)


@pytest.fixture(params=["either", "series"])
def method(request, monkeypatch):
    if request.param == "series":
        monkeypatch.setattr(Pruning, "_by_eigenbasis", lambda *_: None)


@pytest.mark.parametrize("name", AWKWARD_TREES)
def test_awkward_trees(name, method):
    tree, rng = AWKWARD_TREES[name], np.random.default_rng(0)
    for size in (2, 11):
        matrix = twin.awkward_matrix("random", size, rng)
        assert_matches_twin(tree, twin.random_tips(tree, size, rng), matrix, rng.dirichlet(np.ones(size)))


@pytest.mark.parametrize("kind", twin.KINDS)
def test_awkward_spectra_from_zero_lengths_to_saturation(kind, method):
    rng = np.random.default_rng(1)
    for size, powers in ((3, (-8, 2)), (4, (-6, -3)), (9, (-2, 0)), (6, (0, 2))):
        tree = random_tree(7, size, max_degree=3)
        lengths = 10 ** rng.uniform(*powers, tree.num_nodes)
        lengths[[0, -2, -1]] = 0
        tree, matrix, root = (
            tree.with_lengths(lengths),
            twin.awkward_matrix(kind, size, rng),
            np.ones(size) / size,
        )
        states = simulate_history(tree, matrix, root, rng).states[: tree.num_tips]
        assert_matches_twin(tree, np.eye(size, dtype=bool)[states], matrix, root)


@pytest.mark.parametrize("kind", ["random", "equal", "nearly_equal", "cyclic"])
def test_ordinary_spectra_need_no_series(kind, monkeypatch):
    monkeypatch.delattr(Pruning, "_by_series")
    tree, rng = random_tree(100, mean_length=0.5), np.random.default_rng(2)
    matrix, root = twin.awkward_matrix(kind, 17, rng), np.ones(17) / 17
    states = simulate_history(tree, matrix, root, rng).states[: tree.num_tips]
    assert_matches_twin(tree, np.eye(17, dtype=bool)[states], matrix, root)


def test_clusters_of_equal_eigenvalues_among_distinct_ones(monkeypatch):
    """States that are alike give equal eigenvalues, which lie in some tiles of the sums and not others."""
    monkeypatch.delattr(Pruning, "_by_series")
    tree, rng, kinds = random_tree(20), np.random.default_rng(3), [0] * 11 + [1] * 3 + [*range(2, 14)]
    matrix, root = twin.generator(rng.exponential(0.3, (14, 14))[np.ix_(kinds, kinds)]), np.ones(26) / 26
    assert_matches_twin(tree, twin.random_tips(tree, 26, rng), matrix, root)


def test_a_state_that_is_hardly_ever_left_needs_no_series(monkeypatch):
    monkeypatch.delattr(Pruning, "_by_series")
    tree, rng, root = random_tree(50), np.random.default_rng(2), np.ones(5) / 5
    for _ in range(5):
        matrix = twin.awkward_matrix("random", 5, rng) * [[1], [1], [1e-16], [1], [1]]
        states = simulate_history(tree, matrix, root, rng).states[: tree.num_tips]
        assert_matches_twin(tree, np.eye(5, dtype=bool)[states], matrix, root)


@pytest.mark.parametrize("kind", ["defective", "cyclic"])
def test_a_probability_far_below_rounding_keeps_its_digits(kind):
    tree, states = tree_from([2, 2, -1], [0.0, 1e-4, 0]), np.eye(12, dtype=bool)
    matrix = twin.awkward_matrix(kind, 12, None)
    found = Pruning(tree, states[[0, 9]]).evaluate(matrix, np.eye(12)[0], tree.lengths)
    assert found.log_likelihood == pytest.approx(poisson.logpmf(9, 1e-4), abs=1e-9)
    assert np.sum(found.matrix * matrix.clip(0)) == pytest.approx(9)
    assert found.matrix.diagonal()[:10] == pytest.approx(np.full(10, 1e-5))


@pytest.mark.parametrize("as_ladder", [False, True])
def test_a_state_comes_back_from_underflow(as_ladder):
    """The first 300 tips of a polytomy favour one state by 1e900, and the other 400 overturn that."""
    if as_ladder:
        tree = tree_from([700, *range(700, 1399), *range(701, 1399), -1], [1e-3] * 700 + [0] * 699)
    else:
        tree = tree_from([700] * 700 + [-1], [1e-3] * 700 + [0])
    pruning = Pruning(tree, np.eye(2, dtype=bool)[[0] * 300 + [1] * 400])
    found = pruning.evaluate(twin.generator(np.ones((2, 2))), np.ones(2) / 2, tree.lengths)
    change = -np.expm1(-2e-3) / 2
    assert found.log_likelihood == pytest.approx(np.log(0.5) + 300 * np.log(change) + 400 * np.log1p(-change))
    assert found.matrix[1, 0] == pytest.approx(300, rel=1e-4)


@pytest.mark.parametrize(("length", "rate"), [(0.0, 1.0), (1.0, np.inf), (1.0, np.nan), (1.0, 1e200)])
def test_impossible_values_give_minus_infinity(length, rate):
    tree = tree_from([2, 2, -1], [length, length, 0])
    matrix = twin.generator([[0, rate], [1, 0]])
    found = Pruning(tree, np.eye(2, dtype=bool)).evaluate(matrix, np.ones(2) / 2, tree.lengths)
    assert found.log_likelihood == -np.inf


def test_the_approximate_gradient_is_first_order():
    tree, rng = random_tree(20), np.random.default_rng(3)
    matrix, root = twin.awkward_matrix("random", 5, rng), np.ones(5) / 5
    pruning = Pruning(tree, twin.random_tips(tree, 5, rng))
    exact, below, above, _ = pruning.messages(matrix, root, tree.lengths)
    arriving = np.einsum("bi,bij->bj", above, twin.expm(tree.lengths[:, None, None] * matrix))
    found = pruning.evaluate(matrix, root, tree.lengths, exact=False)
    assert found.log_likelihood == exact.log_likelihood
    assert_near(found.matrix, (arriving.T * tree.lengths) @ below)


def test_a_result_does_not_depend_on_earlier_calls_or_on_pickling():
    tree, rng = random_tree(50), np.random.default_rng(4)
    pruning, root = Pruning(tree, twin.random_tips(tree, 5, rng)), np.ones(5) / 5
    matrix = twin.awkward_matrix("random", 5, rng)
    first = pruning.evaluate(matrix, root, tree.lengths)
    for kind in twin.KINDS:
        pruning.evaluate(twin.awkward_matrix(kind, 5, rng), root, tree.lengths * 1e-250)
    for again in (pruning, pickle.loads(pickle.dumps(pruning))):
        np.testing.assert_equal(tuple(again.evaluate(matrix, root, tree.lengths)), tuple(first))


@pytest.mark.parametrize("kind", ["random", "ordered"])
def test_expected_jumps_and_times_match_stochastic_maps(kind):
    tree, rng = AWKWARD_TREES["zero_lengths"], np.random.default_rng(5)
    matrix, root, allowed = (
        3 * twin.awkward_matrix(kind, 3, rng),
        np.array([0.6, 0.3, 0.1]),
        twin.random_tips(tree, 3, rng),
    )
    gradient, below, _, posterior = Pruning(tree, allowed).messages(matrix, root, tree.lengths)
    rewards, states = np.zeros((3000, 3, 3)), np.zeros((3000, tree.num_nodes, 3))
    for reward, state in zip(rewards, states, strict=True):
        history = simulate_history(tree, matrix, root, rng, below)
        np.add.at(reward, (history.sources, history.targets), 1)
        for branch in history.segments((0, 1, 2)):
            for held, duration in branch:
                reward[held, held] += duration
        state[np.arange(tree.num_nodes), history.states] = 1
    expected = gradient.matrix * (matrix.clip(0) + np.eye(3))
    assert (np.abs(rewards.mean(axis=0) - expected) <= 4 * rewards.std(axis=0) / np.sqrt(3000)).all()
    np.testing.assert_allclose(states.mean(axis=0), posterior, atol=0.035)


def test_simulated_tips_follow_the_transition_matrix():
    tree, rng = tree_from([20000] * 20000 + [-1], [0.4] * 20000 + [0]), np.random.default_rng(6)
    matrix = twin.awkward_matrix("random", 4, rng)
    states = simulate_history(tree, matrix, np.eye(4)[2], rng).states
    np.testing.assert_allclose(np.bincount(states) / 20000, twin.expm(0.4 * matrix)[2], atol=0.012)
