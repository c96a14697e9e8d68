import numpy as np
import pytest
from scipy.linalg import expm, expm_frechet
from scipy.special import gammainc, gammaincinv

from phyloq.core.alignment import DNA, PROTEIN, Alignment, Alphabet
from phyloq.models.coordinates import Coordinates
from phyloq.models.sequence import graph, pruner
from phyloq.models.sequence.rates import gamma_classes
from phyloq.models.sequence.transitions import Transitions
from tests.models.sequence import twin
from tests.models.sequence.twin import random_alignment, sequence_model
from tests.trees import AWKWARD_TREES, differences, random_tree

PARTITIONED = {
    "model": "HKY+G4",
    "partitions": [
        {"name": "thirds", "sites": "3-60\\3", "model": "GTR+I+R3"},
        {"name": "rest", "sites": "1-60\\3 2-60\\3"},
    ],
}


def jittered(model, seed=0):
    """Coordinates, and a point that has the tree's own lengths and unremarkable parameters."""
    coordinates = Coordinates(
        model.components[0].parameters, model.values | model.provider.values_of(model.tree.lengths)
    )
    x = coordinates.vector(coordinates.base)
    return coordinates.values(x + np.random.default_rng(seed).normal(0, 0.3, len(x)))


def check(model, alignment, directions=3):
    values = jittered(model)
    value, gradients = model.evaluate(values)
    assert value == pytest.approx(twin.log_likelihood(model, values, alignment), rel=1e-9)
    assert model.log_likelihood(values) == value
    rng = np.random.default_rng(1)
    for parameter in model.parameters:
        coordinates = Coordinates([parameter], values)
        if coordinates.size:
            x, moves = coordinates.vector(values), rng.normal(size=(directions, coordinates.size))
            expected = differences(
                lambda z, c=coordinates, x=x, moves=moves: model.log_likelihood(c.values(x + z @ moves)),
                np.zeros(directions),
            )
            found = moves @ coordinates.pull_back(x, values, gradients)
            assert found == pytest.approx(expected, rel=1e-5, abs=2e-9 * abs(value)), parameter.name


@pytest.mark.parametrize("name", AWKWARD_TREES)
@pytest.mark.parametrize("string", ["GTR+G4", "UNREST+I"])
def test_awkward_trees(name, string):
    tree = AWKWARD_TREES[name]
    alignment = random_alignment(tree.names, 60)
    check(sequence_model(string, tree, alignment), alignment)


@pytest.mark.parametrize(
    ("section", "alphabet"),
    [
        *((string, DNA) for string in ("JC", "K80+I", "TIM2+F+I+G5", "TVM+R2", "SYM+I+R9", "HKY+G4+ASC")),
        (PARTITIONED, DNA),
        ("LG+FO+G4", PROTEIN),
        ("GTR+G4", PROTEIN),
        ("GTR+ASC", Alphabet.of_states("01234")),
    ],
    ids=str,
)
def test_models(section, alphabet):
    tree = AWKWARD_TREES["polytomies"]
    alignment = random_alignment(tree.names, 60, alphabet, variable="ASC" in section)
    check(sequence_model(section, tree, alignment), alignment)


def test_five_thousand_taxa_need_scaling_for_each_class():
    tree = random_tree(5000, mean_length=0.2)
    codes = random_alignment(tree.names, 8).codes
    # Slow classes lead by hundreds of orders of magnitude in one basal clade, and trail in the other.
    below = np.zeros(tree.num_nodes, bool)
    below[tree.children_of(tree.root)[0]] = True
    for node in range(tree.root - 1, -1, -1):
        below[node] |= below[tree.parent[node]]
    codes[:, 0] = np.where(below[:5000], 0, np.random.default_rng(0).integers(4, size=5000))
    alignment = Alignment(tree.names, codes, DNA)
    check(sequence_model("GTR+I+G4", tree, alignment), alignment, directions=1)


def test_gradient_on_a_branch_of_length_zero():
    tree = AWKWARD_TREES["zero_lengths"]
    model = sequence_model("GTR+G4", tree, random_alignment(tree.names, 60))
    component, values = model.components[0], jittered(model)
    value, _, gradient = component.evaluate(values, tree.lengths)
    for node in np.flatnonzero(tree.lengths[:-1] == 0):
        moved = component.log_likelihood(values, tree.lengths + 1e-9 * (np.arange(tree.num_nodes) == node))
        assert gradient[node] == pytest.approx((moved - value) / 1e-9, rel=1e-3, abs=1e-2)


def test_impossible_data_give_minus_infinity():
    tree = AWKWARD_TREES["pair"]
    model = sequence_model("JC", tree, random_alignment(tree.names, 9, variable=True))
    assert model.components[0].evaluate(model.values, np.zeros(3)).log_likelihood == -np.inf


def test_threads_change_no_bit(monkeypatch):
    monkeypatch.setattr(pruner, "LEAST_SHARE", 1000)
    tree = random_tree(30)
    alignment = random_alignment(tree.names, 30_000)
    models = [sequence_model("GTR+I+G4", tree, alignment, threads) for threads in (1, 3)]
    assert len(models[0].components[0].partitions[0].pruner._shares) > 2
    (one, first), (three, second) = (model.evaluate(model.values) for model in models)
    assert (
        one == three == pytest.approx(twin.log_likelihood(models[0], models[0].values, alignment), rel=1e-9)
    )
    assert all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    "limits",
    [
        {"BLOCK_BYTES": 1, "LONG_BLOCK_BYTES": 1 << 21},
        {"BLOCK_BYTES": 1, "MATRIX_BYTES": 1, "LONG_BLOCK_BYTES": 1},
    ],
)
def test_blocks_of_any_size_give_one_gradient(limits, monkeypatch):
    tree = random_tree(30)
    alignment = random_alignment(tree.names, 20_000)
    usual, other = (sequence_model("GTR+I+G4", tree, alignment) for _ in range(2))
    value, gradients = usual.evaluate(usual.values)
    for name, limit in limits.items():
        monkeypatch.setattr(graph, name, limit)
    found, other_gradients = other.evaluate(other.values)
    few, many = (len(model.components[0].partitions[0].pruner._blocks) for model in (usual, other))
    assert few < many
    assert found == pytest.approx(value, rel=1e-12)
    assert all(other_gradients[name] == pytest.approx(gradients[name], rel=1e-8) for name in gradients)


@pytest.mark.parametrize("shape", [0.01, 0.1, 0.5, 1, 7, 1000])
@pytest.mark.parametrize("count", [2, 4, 9])
def test_gamma_rates(shape, count):
    def by_definition(a):
        return count * np.diff([0, *gammainc(a + 1, gammaincinv(a, np.arange(1, count) / count)), 1])

    rates, slopes = gamma_classes(shape, count)
    assert rates == pytest.approx(by_definition(shape), rel=1e-9, abs=1e-29)
    expected = (by_definition(shape * 1.00001) - by_definition(shape * 0.99999)) / (2e-5 * shape)
    assert slopes == pytest.approx(expected, rel=1e-4, abs=1e-8)


@pytest.mark.parametrize("kind", ["cyclic", "defective", "stiff"])
def test_transition_matrices_and_their_adjoint(kind):
    rng = np.random.default_rng(0)
    q = {
        "cyclic": np.roll(np.eye(4), 1, 1),
        "defective": np.eye(4, k=1),
        "stiff": 10 ** rng.uniform(-6, 2, (4, 4)),
    }[kind]
    q = q - np.diag(q.sum(axis=1))
    lengths, rates = np.array([0, 1e-9, 0.01, 1, 50.0]), np.array([0.1, 1, 3])
    transitions = Transitions(4, 3, len(lengths))
    transitions.exponentiate(q, lengths, rates)
    times = np.outer(rates, lengths)
    matrices = transitions.unpack(transitions.matrices)
    assert matrices == pytest.approx(expm(q * times[..., None, None]), rel=1e-9, abs=1e-13)
    weights = rng.normal(size=matrices.shape)
    transitions.assign(weights)
    transitions._cells(transitions.matrices)[..., 3] = 0
    expected = sum(
        t * expm_frechet(q.T * t, w)[1] for t, w in zip(times.ravel(), weights.reshape(-1, 4, 4), strict=True)
    )
    assert transitions.pull_back(transitions.matrices)[0] == pytest.approx(expected, rel=1e-8)
