import itertools

import numpy as np
import pytest
from scipy.linalg import expm

from phyloq.inference.maximum import maximise
from phyloq.models.parts import Outcome
from tests.models.sequence.twin import random_alignment, sequence_model
from tests.trees import AWKWARD_TREES, random_tree


@pytest.mark.parametrize("tree", [AWKWARD_TREES["one_child_nodes"], random_tree(7, 1, max_degree=4)])
@pytest.mark.parametrize("string", ["HKY+I+G5", "UNREST"])
def test_marginals_and_rates_match_enumeration(tree, string):
    alignment = random_alignment(tree.names, 25)
    model = sequence_model(string, tree, alignment)
    component, values, num_inner = model.components[0], model.values, tree.num_nodes - tree.num_tips
    matrix, classes = (
        component.partitions[0].substitution.matrix(values),
        component.partitions[0].rates.classes(values),
    )
    lengths, tips = (
        model.provider.branches(values).substitutions,
        alignment.alphabet.profiles[alignment.codes],
    )
    marginals, rates = np.zeros((num_inner, 25, 4)), np.zeros(25)
    for rate, weight in zip([*classes.rates, 0], [*classes.weights, classes.invariant], strict=True):
        matrices = expm(matrix.q * rate * lengths[:, None, None])
        for states in itertools.product(range(4), repeat=num_inner):
            below = [*tips, *np.eye(4)[list(states)]]
            chance = np.full(25, weight * matrix.frequencies[states[-1]])
            for node in range(tree.root):
                chance *= below[node] @ matrices[node, states[tree.parent[node] - tree.num_tips]]
            marginals[range(num_inner), :, states] += chance
            rates += rate * chance
    total = marginals[0].sum(axis=1)

    findings = component.findings(Outcome(model, values, np.random.default_rng(0), maximise, ancestral=True))
    header, *rows = (line.split("\t") for line in "".join(findings.files["ancestral_sites.tsv"]).splitlines())
    assert header == ["node", "site", "state", "p_A", "p_C", "p_G", "p_T"]
    assert rows[26][:2] == [f"node{tree.num_tips + 1}", "2"]
    found = np.array([row[3:] for row in rows], float).reshape(marginals.shape)
    assert found == pytest.approx(marginals / total[:, None], abs=1e-5)
    sequences = "".join(findings.files["ancestral.fasta"]).split()[1::2]
    assert "".join(sequences) == "".join(row[2] for row in rows)
    assert [rate for _, rate in findings.tables["site_rates"].rows] == pytest.approx(rates / total, abs=1e-5)
