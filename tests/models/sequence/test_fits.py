"""Whole fits on a given tree: published values, and starts and data that could mislead the optimiser."""

import csv
from pathlib import Path

import numpy as np
import pytest

import phyloq
from phyloq.core.alignment import DNA, Alignment
from phyloq.core.tree import Tree
from phyloq.inference.maximum import maximise
from phyloq.io.alignments import read_alignment
from phyloq.io.trees import read_tree
from tests.models.sequence.twin import sequence_model
from tests.search.problems import evolved
from tests.trees import random_tree

DATA = Path(__file__).parents[3] / "data"
EXAMPLE = {"alignment": DATA / "dna.fasta", "tree": DATA / "dna.true.nwk", "threads": 1}


def fit_public(folder, model, alignment="alignment.fasta", **options):
    return phyloq.fit(
        alignment=folder / alignment, tree=folder / "tree.nwk", model=model, threads=1, **options
    )


def test_brown_matches_paml_and_iqtree(shared_data):
    with (shared_data / "brown" / "log_likelihoods.tsv").open() as table:
        for model, paml, iqtree in list(csv.reader(table, delimiter="\t"))[1:]:
            result = fit_public(shared_data / "brown", model)
            assert result.log_likelihood == pytest.approx(float(paml or iqtree), abs=0.01), model


def test_primates_match_paml(shared_data):
    result = fit_public(shared_data / "primate_mt", "JTT+F", "alignment.phy")
    assert result.log_likelihood == pytest.approx(-14717.981418, abs=0.001)


def test_fixed_parameters_on_500_taxa(shared_data):
    model = "GTR{1,3,0.8,1.2,4}+F{0.3,0.2,0.24,0.26}+G4{0.5}"
    result = fit_public(shared_data / "dna_500", model, fix_lengths=True)
    assert result.log_likelihood == pytest.approx(-86940.3709, abs=1e-4)


def test_partitions_reach_iqtrees_optimum(shared_data):
    folder = shared_data / "dna_59"
    assert fit_public(folder, "GTR+F+G4", partitions=folder / "partitions.txt").log_likelihood > -51091.687


@pytest.mark.parametrize("scale", [0, 1e-6, 8, 1e4, np.nan])
def test_the_optimum_does_not_depend_on_the_starting_lengths(scale):
    tree = read_tree(EXAMPLE["tree"])
    alignment = read_alignment(EXAMPLE["alignment"]).rows(tree.names)
    expected, found = (
        maximise(sequence_model("HKY+G4", start, alignment))
        for start in (tree, tree.with_lengths(tree.lengths * scale))
    )
    assert found.converged
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "TIM2+F+I+R3"},
        {"model": "UNREST+G4"},
        {"model": "K80+FQ"},
        {"model": "HKY+G4", "partitions": DATA / "dna.partitions.nex"},
        {"model": "LG+F+G4", "alignment": DATA / "protein.fasta", "tree": DATA / "protein.true.nwk"},
    ],
    ids=lambda options: options["model"],
)
def test_the_written_model_and_tree_reproduce_the_likelihood(options, tmp_path):
    fitted = phyloq.fit(**EXAMPLE | options, prefix=tmp_path / "x")
    written = {"model": tmp_path / "x.model.yaml", "tree": tmp_path / "x.nwk", "partitions": None}
    again = phyloq.fit(**EXAMPLE | options | written, fix_lengths=True)
    assert again.num_parameters == 0
    assert again.log_likelihood == pytest.approx(fitted.log_likelihood, abs=1e-7)


def test_estimates_at_a_bound_are_flagged(tmp_path):
    (tmp_path / "x.fasta").write_text(">a\nAACCGGTTAC\n>b\nGACTGGTTAC\n>c\nAGCCAGCTAC\n")
    parameters = phyloq.fit(alignment=tmp_path / "x.fasta", model="K80+I", threads=1).parameters
    assert parameters["sequence.exchange_rates[AC]"]["at_bound"]
    assert parameters["sequence.invariant_proportion"]["at_bound"]


def test_tips_that_differ_at_no_distance_are_named(tmp_path):
    (tmp_path / "x.fasta").write_text(">a\nAAC\n>b\nAGC\n>c\nANC\n>d\nTTT\n")
    (tmp_path / "x.nwk").write_text("(((a:0,c:0):0,b:0):1,d:1);")
    with pytest.raises(phyloq.InputError, match="'a', 'b' differ at site 2"):
        phyloq.fit(alignment=tmp_path / "x.fasta", tree=tmp_path / "x.nwk", model="JC", fix_lengths=True)


def test_asc_refuses_constant_sites():
    with pytest.raises(phyloq.InputError, match="without constant sites"):
        phyloq.fit(**EXAMPLE, model="GTR+ASC")


def test_an_asc_model_simulates_without_data():
    simulated = phyloq.simulate(model="JC+ASC", tree=EXAMPLE["tree"], sites=50, seed=1)
    assert all(len(set(column)) > 1 for column in zip(*simulated.sequences.values(), strict=True))


def test_starts_at_zero_can_leave_it():
    expected = phyloq.fit(**EXAMPLE, model="GTR+R2").log_likelihood
    freed = phyloq.fit(**EXAMPLE, model="GTR{0,2,0,1,2}+F{0,.4,.3,.3}+R2{0,1,1,0}", free=True)
    assert freed.log_likelihood == pytest.approx(expected, abs=0.01)


def test_a_written_model_may_repeat_the_partitions_of_the_command(tmp_path):
    options = EXAMPLE | {"partitions": DATA / "dna.partitions.nex"}
    fitted = phyloq.fit(**options, model="HKY", prefix=tmp_path / "x")
    options |= {"model": tmp_path / "x.model.yaml", "tree": tmp_path / "x.nwk", "fix_lengths": True}
    assert phyloq.fit(**options).log_likelihood == pytest.approx(fitted.log_likelihood, abs=1e-7)
    (tmp_path / "other.txt").write_text("DNA, a = 1-400\nDNA, b = 401-900\n")
    with pytest.raises(phyloq.InputError, match="other partitions"):
        phyloq.fit(**options | {"partitions": tmp_path / "other.txt"})


def test_saturated_branches_are_noted(tmp_path):
    (tmp_path / "x.fasta").write_text(">a\nAAC\n>b\nAGC\n>c\nTTT\n")
    (tmp_path / "x.nwk").write_text("(a:1,b:1,c:500);")
    result = phyloq.fit(alignment=tmp_path / "x.fasta", tree=tmp_path / "x.nwk", model="JC", fix_lengths=True)
    assert any(note.startswith("1 of the branches") for note in result.findings.notes)


@pytest.mark.parametrize("total", [1e-11, 1e-7, 5e-5, 1e-3])
def test_asc_keeps_its_digits_on_a_short_tree(total):
    tree = Tree(("a", "b"), np.array([2, 2, 3, -1], np.int32), np.array([total / 2, total / 2, total, 0]))
    alignment = Alignment(tree.names, np.array([[0] * 1000, [1] * 1000], np.uint8), DNA)
    (component,) = sequence_model("JC+ASC", tree, alignment).components
    values = {parameter.name: parameter.value for parameter in component.parameters}
    assert component.log_likelihood(values, tree.lengths) == pytest.approx(1000 * np.log(1 / 12), abs=1e-5)


@pytest.mark.parametrize(
    ("model", "seed", "length", "shape"), [("HKY+G4", 15, 1, 0.3), ("HKY+I+G4", 53, 0.4, 0.15)]
)
def test_the_optimum_is_found_where_rate_classes_can_trade_places(model, seed, length, shape):
    tree = random_tree(40, seed, mean_length=length)
    alignment = evolved(tree, 300, f"HKY{{3}}+F{{0.3,0.2,0.2,0.3}}+I{{0}}+G4{{{shape}}}", seed)
    gamma = sequence_model("HKY+G4", tree, alignment)
    truth = gamma.provider.values_of(tree.lengths) | {"sequence.gamma_shape": np.array([shape])}
    found = maximise(sequence_model(model, tree, alignment))
    assert found.log_likelihood > maximise(gamma, truth).log_likelihood - 0.05


def test_free_rates_waste_no_class_on_a_saturated_tree():
    tree = random_tree(40, 15, mean_length=1)
    alignment = evolved(tree, 300, "HKY{3}+F{0.3,0.2,0.2,0.3}+I{0}+G4{0.3}", 15)
    model = sequence_model("HKY+R3", tree, alignment)
    near = maximise(model, model.provider.values_of(0.3 * tree.lengths))
    assert maximise(model).log_likelihood > near.log_likelihood - 0.05


@pytest.mark.parametrize("suffix", ["", "+I", "+ASC"])
def test_regrouping_finds_two_classes_from_one(suffix):
    tree = random_tree(40, 1, mean_length=0.2)
    alignment = evolved(tree, 2000, f"JC+R2{{0.7,0.3,0.3,3}}{suffix.replace('I', 'I{0.2}')}")
    halves = [{"name": "a", "sites": "1-1000"}, {"name": "b", "sites": "1001-2000"}]
    model = sequence_model({"model": f"JC+R2{suffix}", "partitions": halves}, tree, alignment)
    alike = {f"sequence.{name}.class_rates": np.full(2, 0.5) for name in "ab"}
    (values,) = model.components[0].regrouped(model, model.values | alike)
    for name in "ab":
        slow, fast = values[f"sequence.{name}.class_rates"]
        assert 5 < fast / slow < 20
        assert values[f"sequence.{name}.class_weights"] == pytest.approx([0.7, 0.3], abs=0.1)
