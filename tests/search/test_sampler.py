import csv
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import stats

import phyloq
from phyloq.core.alignment import DNA, Alignment
from phyloq.core.editing import reorder_tips
from phyloq.core.settings import Prior
from phyloq.core.splits import splits
from phyloq.io.trees import read_tree, read_trees
from phyloq.search.mover import Mover
from phyloq.search.split_frequencies import SplitFrequencies
from phyloq.search.topology import Topology
from tests.models.sequence.twin import sequence_model
from tests.trees import random_tree, tree_from

NAMES = tuple(f"t{tip}" for tip in range(6))
SEQUENCES = ["AAGTCA", "AAGTTA", "ACGACA", "CCGACG", "CCTTCG", "CATTCG"]
CODES = DNA.code_of[np.array([list(sequence.encode()) for sequence in SEQUENCES])]
EXPONENTIAL = {"distribution": "exponential", "rate": 4}
COMPOUND = {"distribution": "gamma_dirichlet", "shape": 6, "rate": 3, "concentration": 2}


@cache
def all_topologies():
    parents = [[6, 6, 6, None, None, None, -1]]
    for tip in (3, 4, 5):
        parents = [
            [*(len(old) if v in (tip, node) else above for v, above in enumerate(old)), old[node]]
            for old in parents
            for node in range(len(old))
            if old[node] not in (None, -1)
        ]
    return {frozenset(splits(tree)): tree for tree in (tree_from(each, np.ones(10)) for each in parents)}


def marginal_likelihoods(prior, corrected, count):
    """Each topology's Jukes-Cantor likelihood, averaged over lengths drawn from their prior."""
    rng, means = np.random.default_rng(0), []
    tips = np.eye(4, dtype=np.float32)[np.hstack([CODES, np.zeros((6, 1), int)])].transpose(0, 2, 1)[
        ..., None
    ]
    for tree in all_topologies().values():
        lengths = rng.exponential(1 / 4, (9, count))
        if prior is COMPOUND:
            lengths = rng.dirichlet(np.full(9, 2), count).T * rng.gamma(6, 1 / 3, count)
        partials = [*tips, 1, 1, 1, 1]
        for node, kept in enumerate(np.exp(-4 / 3 * lengths).astype(np.float32)):
            message = kept * partials[node] + (1 - kept) * partials[node].mean(axis=0)
            partials[tree.parent[node]] = partials[tree.parent[node]] * message
        sites = partials[-1].mean(axis=0).astype(float)
        means.append((sites[:-1] / (1 - 4 * sites[-1] * corrected)).prod(axis=0).mean())
    return np.array(means)


def fit(folder, model, prior, draws, **options):
    (folder / "a.fasta").write_text(
        "".join(f">{name}\n{row}\n" for name, row in zip(NAMES, SEQUENCES, strict=True))
    )
    spec = {"sequence": {"model": model}, "tree": {"branch_lengths": {"prior": prior}}, "method": "mcmc"}
    spec["mcmc"] = {"draws": draws, "prior_only": options.pop("prior_only", False)}
    result = phyloq.fit(
        folder / "a.fasta",
        model=spec,
        prefix=folder / "run",
        seed=1,
        threads=1,
        allow_unconverged=True,
        **options,
    )
    trees = [tree for chain in range(1, 5) for tree in read_trees(folder / f"run.trace{chain}.trees")]
    keys = [frozenset(splits(reorder_tips(tree, NAMES))) for tree in trees]
    return result, np.array([keys.count(key) for key in all_topologies()])


def test_guided_moves_leave_all_105_topologies_equally_likely_without_data():
    tree, rng = replace(random_tree(6), names=NAMES), np.random.default_rng(0)
    model = sequence_model("JC", tree, Alignment(NAMES, CODES, DNA))
    mover, topology = Mover(model.components[0], Prior("exponential", {"rate": 4})), Topology.from_tree(tree)
    mover.set_model(model.components[0], model.values, tree.lengths, 0.0, rng)
    keys, lengths = [], []
    for _ in range(6000):
        topology = mover.move(topology, rng, 3, 0.0, 0.5, np.full(4, 0.7))[0]
        keys.append(hash(frozenset(topology.hashes.tolist())))
        lengths.append(topology.lengths.sum() / 2)
    counts = np.unique(keys, return_counts=True)[1]
    assert len(counts) == 105 and stats.chisquare(counts).pvalue > 1e-3
    assert stats.kstest(lengths, stats.gamma(9, scale=1 / 4).cdf).pvalue > 1e-3


@pytest.mark.validate
def test_prior_only_visits_all_105_topologies_equally(tmp_path):
    result, counts = fit(tmp_path, "HKY", COMPOUND, 2500, prior_only=True)
    print("chi-squared p", stats.chisquare(counts).pvalue)
    assert stats.chisquare(counts).pvalue > 1e-3
    assert result["parameters"]["tree.length"]["mean"] == pytest.approx(2, abs=0.04)


@pytest.mark.parametrize(
    ("model", "prior", "draws"),
    [
        ("JC", EXPONENTIAL, 500),
        pytest.param("JC", EXPONENTIAL, 10_000, marks=pytest.mark.validate),
        pytest.param("JC+ASC", COMPOUND, 2500, marks=pytest.mark.validate),
    ],
)
def test_the_posterior_matches_each_topologys_marginal_likelihood(tmp_path, model, prior, draws):
    expected = marginal_likelihoods(prior, "ASC" in model, 8 * draws)
    result, counts = fit(tmp_path, model, prior, draws, marginal_likelihood=True)
    shares, estimate = expected / expected.sum(), result["marginal_likelihood"]
    print("largest error", np.abs(counts / counts.sum() - shares).max(), estimate, np.log(expected.mean()))
    assert (np.abs(counts - shares * counts.sum()) < 5 * np.sqrt(shares * counts.sum() + 1)).all()
    assert estimate["log_value"] == pytest.approx(np.log(expected.mean()), abs=4 * estimate["standard_error"])

    table = list(csv.DictReader((tmp_path / "run.splits.tsv").read_text().splitlines(), delimiter="\t"))
    consensus = reorder_tips(read_tree(tmp_path / "run.nwk"), NAMES)
    for row in table:
        side = sum(1 << NAMES.index(name) for name in row["taxa"].split(","))
        side = side ^ 63 if side & 1 else side
        frequency = counts[[side in key for key in all_topologies()]].sum() / counts.sum()
        assert float(row["frequency"]) == pytest.approx(frequency)
        if frequency > 0.5:
            assert float(consensus.labels[splits(consensus)[side]]) == pytest.approx(frequency, abs=1e-3)
    assert float(table[0]["frequency"]) > 0.5


def test_an_outgroup_roots_the_consensus(tmp_path):
    fit(tmp_path, "JC", EXPONENTIAL, 20, outgroup=["t4"])
    tree = read_tree(tmp_path / "run.nwk")
    assert tree.parent[tree.names.index("t4")] == tree.root and len(tree.children_of(tree.root)) == 2


def test_chains_on_different_peaks_never_agree():
    hashes = np.zeros((4, 5000, 2), np.uint64)
    hashes[:, :, 1] = np.random.default_rng(0).integers(1, 3, (4, 5000))
    assert SplitFrequencies(hashes).shortfall(400) < 1
    hashes[0, :, 0] = 7
    assert SplitFrequencies(hashes).shortfall(400) > 100
