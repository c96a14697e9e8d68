import numpy as np
import pytest

import phyloq
from phyloq.core.alignment import DNA, Alignment
from phyloq.core.editing import reorder_tips
from phyloq.core.splits import mrca, splits
from phyloq.io.newick import format_newick, parse_newick
from phyloq.search.model_choice import is_nested
from phyloq.search.strategy import DEFAULT, Searcher
from phyloq.search.topology import Topology
from phyloq.spec.model_string import read_model
from phyloq.spec.place import Place
from tests.search.problems import TRUE, evolved, problem_for, write_fasta
from tests.trees import random_tree, robinson_foulds

TREE = random_tree(25, 5, mean_length=0.05)


@pytest.fixture
def fasta(tmp_path):
    return write_fasta(tmp_path / "x.fasta", evolved(TREE, 300))


def fit(path, **options):
    return phyloq.fit(**{"alignment": path, "model": "HKY+G4", "seed": 1, "threads": 1} | options)


def test_the_search_finds_the_best_of_all_105_trees():
    tree = random_tree(6, 1, mean_length=0.4)
    problem = problem_for("JC", tree, evolved(tree, 40))
    topologies = {frozenset(splits(each)): each for each in (random_tree(6, seed) for seed in range(2500))}
    assert len(topologies) == 105
    best = max(problem.fit(Topology.from_tree(each), {}).log_likelihood for each in topologies.values())
    assert Searcher(problem).search(DEFAULT, 1).log_likelihood > best - 0.02


def test_the_result_depends_on_neither_threads_nor_interruptions(fasta, tmp_path, monkeypatch):
    options = {"bootstrap": 100, "alrt": 100}
    expected = fit(fasta, **options)
    assert fit(fasta, threads=2, **options).tree == expected.tree
    with monkeypatch.context() as patch:
        patch.setattr(Searcher, "_finish", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            fit(fasta, prefix=tmp_path / "p", **options)
    assert parse_newick((tmp_path / "p.best.nwk").read_text()).num_tips == 25
    monkeypatch.delattr(Searcher, "begin")
    assert fit(fasta, prefix=tmp_path / "p", **options).tree == expected.tree
    assert not (tmp_path / "p.best.nwk").exists()


@pytest.mark.parametrize("options", [{}, {"fast": True}, {"thorough": True}, {"search": True}], ids=str)
def test_every_search_beats_the_true_tree(fasta, tmp_path, options):
    (tmp_path / "true.nwk").write_text(format_newick(TREE))
    (tmp_path / "start.nwk").write_text(format_newick(random_tree(25, 9, max_degree=4)))
    found = fit(fasta, tree=tmp_path / "start.nwk" if "search" in options else None, **options)
    assert found.log_likelihood > fit(fasta, tree=tmp_path / "true.nwk").log_likelihood - 1e-3


def test_identical_sequences_all_appear_together(tmp_path):
    alignment = evolved(TREE, 300)
    names = ("copy", *TREE.names, "twin")
    path = write_fasta(tmp_path / "x.fasta", Alignment(names, alignment.codes[[3, *range(25), 3]], DNA))
    result = fit(path, bootstrap=50, bootstrap_trees=True)
    tree = reorder_tips(parse_newick(result.tree), names)
    assert result["search"]["distinct_sequences"] <= 25
    assert (1 << 27) - 1 - (1 | 1 << 4 | 1 << 26) in splits(tree)
    assert tree.lengths[[0, 4, 26]] == pytest.approx(0, abs=1e-7)
    replicates = [parse_newick(line) for line in result.findings.files["bootstrap.nwk"]]
    assert [each.num_tips for each in replicates] == [27] * 50


@pytest.mark.parametrize(
    "sequences",
    [["ACGT", "ACGA"], ["ACGT", "ACGA", "TCGA"], ["AAAA"] * 6, ["ACGT", "----", "ACCT", "ACCT", "NNNN"]],
    ids=str,
)
def test_tiny_and_uninformative_alignments(tmp_path, sequences):
    (tmp_path / "x.fasta").write_text("".join(f">s{i}\n{text}\n" for i, text in enumerate(sequences)))
    result = fit(tmp_path / "x.fasta", model=None, bootstrap=20, alrt=20)
    tree = parse_newick(result.tree)
    assert result.converged
    assert tree.num_tips == len(sequences)
    assert set(tree.labels or "") <= {"", "0/0"}


@pytest.mark.parametrize("options", [{"bootstrap": 200}, {"standard_bootstrap": 30, "fast": True}], ids=str)
def test_support_counts_the_replicate_trees(fasta, options):
    result = fit(fasta, bootstrap_trees=True, outgroup="t7", **options)
    tree = reorder_tips(parse_newick(result.tree), TREE.names)
    (lines,) = result.findings.files.values()
    replicates = [splits(reorder_tips(parse_newick(line), TREE.names)) for line in lines]
    labelled = {split: node for split, node in splits(tree).items() if node >= 25}
    assert len(labelled) == 22
    for split, node in labelled.items():
        share = np.mean([split in each for each in replicates])
        assert float(tree.labels[node]) == pytest.approx(100 * share, abs=0.51)


def test_support_is_full_on_a_long_branch_and_split_between_equal_rivals(tmp_path):
    columns = (
        ["AAAAA"] * 300
        + ["AAACC"] * 30
        + ["CCAAA"] * 20
        + ["CACAA"] * 20
        + ["GAAAA", "AGAAA", "AAGAA", "AAAAG"] * 20
    )
    text = "".join(f">s{tip}\n{''.join(column[tip] for column in columns)}\n" for tip in range(5))
    (tmp_path / "x.fasta").write_text(text)
    tree = parse_newick(fit(tmp_path / "x.fasta", model="JC", bootstrap=1000, alrt=1000).tree)
    clear = mrca(tree, [tree.names.index("s3"), tree.names.index("s4")])
    assert tree.labels[clear] == "100/100"
    ((alrt, bootstrap),) = [
        label.split("/") for node, label in enumerate(tree.labels) if label and node != clear
    ]
    assert float(alrt) < 5
    assert 40 < float(bootstrap) < 55


def test_auto_finds_the_true_model_and_no_model_is_below_one_nested_in_it(tmp_path):
    result = fit(write_fasta(tmp_path / "x.fasta", evolved(TREE, 3000)), model="auto", fast=True)
    ranking = {read_model(row["model"], DNA, Place()): row for row in result.model_ranking}
    assert result["model"]["sequence"] == result.model_ranking[0]["model"] == "HKY+FO+G4"
    pairs = [(inner, outer) for inner in ranking for outer in ranking if is_nested(inner, outer)]
    assert len(pairs) > 3 * len(ranking)
    for inner, outer in pairs:
        assert ranking[outer]["log_likelihood"] > ranking[inner]["log_likelihood"] - 1e-3, (
            str(inner),
            str(outer),
        )


def test_auto_chooses_for_each_partition_and_corrects_for_removed_sites(tmp_path):
    parts = [evolved(TREE, 600, model, seed).codes for seed, model in enumerate([TRUE, "JC+ASC"])]
    path = write_fasta(tmp_path / "x.fasta", Alignment(TREE.names, np.hstack(parts), DNA))
    (tmp_path / "parts.txt").write_text("DNA, gene = 1-600\nDNA, snps = 601-1200\n")
    result = fit(path, model="auto", partitions=tmp_path / "parts.txt")
    best = {row["partition"]: row["model"] for row in reversed(result.model_ranking)}
    assert best["gene"].endswith("+FO+G4")
    assert best["snps"] == "JC+ASC"
    assert robinson_foulds(reorder_tips(parse_newick(result.tree), TREE.names), TREE) <= 6


def write_columns(path, columns):
    rows = ("".join(row) for row in zip(*columns, strict=True))
    path.write_text("".join(f">s{tip}\n{row}\n" for tip, row in enumerate(rows)))
    return path


CLEAN = ["CCAAAA", "GGGTTT", "TTTTCC"] * 8 + ["A" * tip + "G" + "A" * (5 - tip) for tip in range(6)] * 5


@pytest.mark.parametrize("repeated", [0, 1])
@pytest.mark.parametrize("options", [{"bootstrap": 100, "alrt": 100}, {"standard_bootstrap": 5}], ids=str)
def test_snps_keep_their_support_when_asc_shrinks_the_tree(tmp_path, options, repeated):
    path = write_columns(tmp_path / "x.fasta", CLEAN * 20 + ["CAAAAC"] * repeated)
    result = fit(path, model="JC+ASC", **options)
    assert result.converged
    assert [set(label.split("/")) for label in parse_newick(result.tree).labels if label] == [{"100"}] * 3
    assert any("scale" in note for note in result.findings.notes) == (not repeated)


def test_a_sequence_without_data_takes_no_support_away(tmp_path):
    path = write_columns(tmp_path / "x.fasta", ["N" + column for column in CLEAN + ["AAAAAA"] * 300])
    result = fit(path, model="JC", bootstrap=100)
    assert [label for label in parse_newick(result.tree).labels if label] == ["100"] * 3
    assert any("no data for 's0'" in note for note in result.findings.notes)


def test_an_outgroup_that_the_search_scatters_gets_the_nearest_root(tmp_path):
    path = write_columns(tmp_path / "x.fasta", CLEAN + ["AAAAAA"] * 300)
    result = fit(path, model="JC", outgroup="s0,s1,s4")
    tree = parse_newick(result.tree)
    assert tree.parent[mrca(tree, map(tree.names.index, ["s0", "s1"]))] == tree.root
    assert any("leaves 1 of the tips" in note for note in result.findings.notes)


def test_auto_keeps_a_suffix_and_chooses_the_rest(fasta):
    models = [row["model"] for row in fit(fasta, model="auto+I", fast=True).model_ranking]
    assert all("+I" in model for model in models)
    assert {model.partition("+I")[2] for model in models} >= {"", "+G4", "+R2"}


def test_a_poor_start_does_not_decide_the_model(fasta, tmp_path):
    (tmp_path / "star.nwk").write_text(f"({','.join(TREE.names)});")
    result = fit(fasta, model="auto+F", tree=tmp_path / "star.nwk", search=True, fast=True)
    assert result.model_ranking[0]["model"] == "HKY+F+G4"
    assert result.model_ranking[0]["log_likelihood"] == pytest.approx(result.log_likelihood, abs=2)


@pytest.mark.validate
def test_splits_with_high_support_are_true(tmp_path):
    found = []
    for seed in range(40):
        truth = random_tree(30, seed, mean_length=0.03)
        result = fit(write_fasta(tmp_path / "x.fasta", evolved(truth, 100, seed=seed)), bootstrap=1000)
        tree = reorder_tips(parse_newick(result.tree), truth.names)
        inner = {split: tree.labels[node] for split, node in splits(tree).items() if tree.labels[node]}
        found += [(float(label), split in splits(truth)) for split, label in inner.items()]
    support, true = np.array(found).T
    assert true.mean() < 0.8
    assert true[support >= 95].mean() >= 0.95
