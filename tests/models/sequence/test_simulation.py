import itertools

import numpy as np
import pytest
from scipy.stats import chisquare

import phyloq
from phyloq.core.alignment import DNA
from phyloq.io.partitions import partitions_from_ranges
from phyloq.models.sequence.component import format_ranges
from tests.models.sequence import twin
from tests.trees import AWKWARD_TREES

TRUE = "GTR{1,3,0.8,1.2,4}+F{0.3,0.2,0.24,0.26}"


@pytest.mark.parametrize(
    "string", [TRUE + "+I{0.2}+G4{0.5}", "UNREST{1,2,3,4,5,6,7,8,9,1,2,3}", TRUE + "+ASC"]
)
def test_columns_are_drawn_with_their_likelihoods(string):
    tree = AWKWARD_TREES["one_child_nodes"]
    alignment = twin.random_alignment(tree.names, 30_000, variable=True)
    model = twin.sequence_model(string, tree, alignment)
    component, values = model.components[0], model.values
    drawn = dict(component.simulate(values, tree.lengths, np.random.default_rng(1), False).sequences)
    codes = np.array([DNA.code_of[list(drawn[name])] for name in tree.names])
    matrix, classes = (
        component.partitions[0].substitution.matrix(values),
        component.partitions[0].rates.classes(values),
    )
    columns = np.array(list(itertools.product(range(4), repeat=3))).T
    process = matrix.q, matrix.frequencies, [*classes.rates, 0], [*classes.weights, classes.invariant]
    chances = np.exp(twin.column_log_likelihoods(tree, tree.lengths, np.eye(4)[columns], *process))
    possible = np.ptp(columns, axis=0) >= ("ASC" in string)
    counts = np.bincount([16, 4, 1] @ codes, minlength=64)[possible]
    assert counts.sum() == 30_000
    assert chisquare(counts, 30_000 * chances[possible] / chances[possible].sum()).pvalue > 0.001


def test_fitting_recovers_the_parameters(tmp_path):
    phyloq.simulate(model=TRUE + "+I{0.25}+G4{0.7}", taxa=60, sites=30_000, seed=1, prefix=tmp_path / "x")
    inputs = {"alignment": tmp_path / "x.fasta", "tree": tmp_path / "x.true.nwk", "threads": 1}
    truth = phyloq.fit(**inputs, model=tmp_path / "x.true.model.yaml", fix_lengths=True)
    fitted = phyloq.fit(**inputs, model="GTR+I+G4")
    assert 0 < fitted.log_likelihood - truth.log_likelihood < fitted.num_parameters
    for name, true in truth.parameters.items():
        assert fitted.parameters[name]["estimate"] == pytest.approx(true["estimate"], rel=0.06), name


def test_partitions_are_simulated_in_their_own_columns():
    partitions = [
        {"name": "odd", "sites": "1-40\\2", "model": "F81+F{1,0,0,0}"},
        {"name": "even", "sites": "2-40\\2", "model": "F81+F{0,0,0,1}"},
    ]
    model = {"sequence": {"partitions": partitions, "partition_rates": [1, 1]}}
    assert set(phyloq.simulate(model=model, taxa=5, seed=1).sequences.values()) == {"AT" * 20}


@pytest.mark.parametrize("seed", range(20))
def test_ranges_read_back(seed):
    rng = np.random.default_rng(seed)
    chosen = rng.random(40) < 0.5 if seed % 2 else np.arange(40) % (2 + seed % 5) == 1
    entries = [
        (name, format_ranges(np.flatnonzero(part)), None) for name, part in (("a", chosen), ("b", ~chosen))
    ]
    assert partitions_from_ranges(entries, 40)[0].sites.tolist() == np.flatnonzero(chosen).tolist()
