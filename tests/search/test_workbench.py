import numpy as np
import pytest

from phyloq.core.alignment import DNA, PROTEIN
from phyloq.kernels.search.regrafting import Effort
from phyloq.search.support import interchanges
from phyloq.search.topology import Topology
from phyloq.search.workbench import Workbench
from tests.models.sequence import twin
from tests.models.sequence.test_likelihood import PARTITIONED
from tests.search.problems import TRUE, evolved, problem_for
from tests.trees import random_tree, robinson_foulds


def prepared(section, tree, alignment, dtype=np.float32):
    """A workbench holding the tree, and the by-definition log-likelihood of whatever it then holds."""
    problem = problem_for(section, tree, alignment)
    bench, values = Workbench(problem.sites, dtype), problem.model(tree).values
    bench.data.set_model(problem.component(tree), values, tree.lengths)
    bench.load(Topology.from_tree(tree))

    def in_full():
        current = bench.topology().to_tree(tree.names)
        model = problem.model(current)
        return twin.log_likelihood(model, values | model.provider.values_of(current.lengths), alignment)

    return bench, in_full


@pytest.mark.parametrize(
    ("section", "alphabet", "dtype", "tolerance"),
    [
        ("GTR+I+G4", DNA, np.float64, 1e-9),
        (PARTITIONED, DNA, np.float64, 1e-9),
        ("GTR+I+G4", DNA, np.float32, 1e-6),
        ("JC", DNA, np.float32, 1e-6),
        ("LG+R3", PROTEIN, np.float32, 1e-6),
    ],
    ids=str,
)
def test_an_interchange_scored_locally_equals_a_full_evaluation(section, alphabet, dtype, tolerance):
    tree = random_tree(12, 1)
    bench, in_full = prepared(section, tree, twin.random_alignment(tree.names, 60, alphabet), dtype)
    before = in_full()
    for patch in list(interchanges(bench.topology()))[::3]:
        gain, by_column, undo = bench.try_patch(patch, np.inf)
        assert robinson_foulds(bench.topology().to_tree(tree.names), tree) == 2
        assert before + gain == pytest.approx(in_full(), rel=tolerance)
        assert by_column @ bench.data.counts == pytest.approx(gain, abs=1e-6)
        bench.apply(undo)
    assert bench.fit_lengths(0) == pytest.approx(before, rel=tolerance)


def test_single_precision_survives_a_large_tree():
    tree = random_tree(1500, mean_length=0.2)
    bench, in_full = prepared("GTR+I+G4", tree, twin.random_alignment(tree.names, 20))
    assert bench.fit_lengths(0) == pytest.approx(in_full(), rel=1e-6)


def test_climbing_leaves_no_stale_partials_and_reaches_the_true_tree():
    tree = random_tree(30, 2)
    tree = tree.with_lengths(tree.lengths / 2 + 0.02)
    bench, in_full = prepared(TRUE, random_tree(30, 3), evolved(tree, 1500))
    for effort in (Effort(passes=1, temperature=5.0), Effort(), Effort()):
        bench.climb(effort, np.random.default_rng(0))
        assert bench.fit_lengths(0) == pytest.approx(in_full(), rel=1e-6)
    assert robinson_foulds(bench.topology().to_tree(tree.names), tree) == 0


@pytest.mark.parametrize("seed", range(5))
def test_all_of_a_donors_patches_turn_a_tree_into_the_donor(seed):
    tree, rng = random_tree(40, seed), np.random.default_rng(seed)
    bench, in_full = prepared(TRUE, tree, evolved(tree, 80))
    bench.climb(Effort(passes=1, temperature=1.0), rng)
    donor = bench.topology()
    bench.load(Topology.from_tree(tree))
    patches = list(bench.topology().patches(donor))
    assert len(patches) > 1
    for index in rng.permutation(len(patches)):
        bench.try_patch(patches[index], 0.0)
    assert (bench.topology().matches(donor) >= 0).all()
    assert bench.fit_lengths(0) == pytest.approx(in_full(), rel=1e-6)


def fitch_score(topology, alignment):
    tree = topology.to_tree(alignment.names)
    sets, changes = dict(enumerate(alignment.alphabet.profiles[alignment.codes] > 0)), 0
    for node, parent in enumerate(tree.parent[:-1]):
        other = sets.get(parent, sets[node])
        apart = ~(other & sets[node]).any(axis=1, keepdims=True)
        sets[parent], changes = np.where(apart, other | sets[node], other & sets[node]), changes + apart.sum()
    return changes


def test_no_interchange_improves_the_parsimony_tree():
    tree = random_tree(15, 4)
    alignment = twin.random_alignment(tree.names, 1200)
    bench, _ = prepared("JC", tree, alignment)
    topology = bench.parsimony_tree(np.random.default_rng(0))
    score = fitch_score(topology, alignment)
    for patch in interchanges(topology):
        bench.load(topology)
        bench.apply(patch)
        assert fitch_score(bench.topology(), alignment) >= score
