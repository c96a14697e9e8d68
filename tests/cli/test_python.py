import json
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import expm
from threadpoolctl import threadpool_info

import phyloq
from phyloq.core.rooting import reroot
from phyloq.io.newick import format_newick, parse_newick
from tests.commands import FIT, files, write_alignment
from tests.trees import differences

INPUTS = {"alignment": Path("gene.fasta"), "tree": "tree.nwk"}


def test_fit_returns_what_the_command_prints_and_writes_nothing(command):
    before, threads = files(), threadpool_info()
    fitted = phyloq.fit(**INPUTS, model={"sequence": {"model": "HKY"}}, seed=1, ancestral=True)
    assert files() == before
    assert all(library in threadpool_info() for library in threads)
    assert fitted.parameters == json.loads(command(FIT + " --seed 1 --print json").out)["parameters"]
    assert fitted.tree + "\n" == Path("gene.phyloq.nwk").read_text()
    assert all(len(table.rows) for table in fitted.findings.tables.values()) and fitted.findings.tables


def test_a_batch_returns_a_list(command):
    write_alignment("other.fasta", seed=1)
    batch = phyloq.fit(["gene.fasta", "absent.fasta", "other.fasta"], tree="tree.nwk", model="JC", threads=2)
    assert [(job.name, "error" in job) for job in batch] == [
        ("gene", False),
        ("absent", True),
        ("other", False),
    ]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"modle": "JC"}, "Did you mean model"),
        ({"seed": 1.5}, "whole number"),
        ({"root": "middle"}, "one of keep"),
        ({"model": {"sequence": {"model": "JC+G4", "gamma_shape": -1}}}, "sequence.gamma_shape"),
    ],
)
def test_bad_input_raises(command, keywords, words):
    with pytest.raises(phyloq.InputError, match=words):
        phyloq.fit(**INPUTS, **keywords)


def test_simulate_returns_what_it_writes(command):
    simulated = phyloq.simulate("JC", taxa=4, sites=30, prefix="sim")
    lines = Path("sim.fasta").read_text().split()
    assert simulated.sequences == {name[1:]: text for name, text in zip(lines[::2], lines[1::2], strict=True)}
    assert phyloq.simulate("JC", taxa=4, sites=30, prefix="sim") == simulated


def test_the_objective_has_the_right_gradient_and_names(command):
    objective = phyloq.objective(**INPUTS, model="GTR+I+G4")
    x = objective.start + np.random.default_rng(0).normal(0, 0.2, len(objective.start))
    value, gradient = objective.value_and_gradient(x)
    assert len(set(objective.names)) == len(x) == 7 + 5 + 3 + 2
    assert value == pytest.approx(objective.value(x))
    assert gradient == pytest.approx(differences(objective.value, x), abs=1e-5)
    assert objective.vector(objective.parameters(x)) == pytest.approx(x)
    assert objective.parameters(objective.vector({"sequence.gamma_shape": 2}))["sequence.gamma_shape"] == 2


def test_the_objective_agrees_with_a_fit(command):
    keywords = INPUTS | {"model": "GTR+G4", "fix_lengths": True}
    fitted, objective = phyloq.fit(**keywords), phyloq.objective(**keywords)
    x = objective.vector({name: entry["estimate"] for name, entry in fitted.parameters.items()})
    assert objective.value(x) == pytest.approx(fitted.log_likelihood)


@pytest.mark.parametrize("string", ["GTR{1,2,3,4,5}+F{0.1,0.2,0.3,0.4}", "LG", "UNREST"])
def test_a_substitution_model_is_a_stationary_chain(string):
    model, times = phyloq.substitution_model(string), [0, 1e-6, 0.3, 50]
    assert model.frequencies @ model.rate_matrix == pytest.approx(0, abs=1e-12)
    assert model.mean_rate == pytest.approx(1)
    expected = np.array([expm(time * model.rate_matrix) for time in times])
    assert model.transition_matrices(times) == pytest.approx(expected, abs=1e-10)


def basal_tips(text):
    tree = parse_newick(text)
    return [tree.names[node] for node in tree.children_of(tree.root) if node < tree.num_tips]


def test_rooting_a_reversible_model_changes_only_the_root(command):
    plain = phyloq.fit(**INPUTS, model="HKY")
    outgroup = phyloq.fit(**INPUTS, model="HKY", outgroup="b,absent")
    midpoint = phyloq.fit(**INPUTS, model="HKY", root="midpoint")
    assert basal_tips(outgroup.tree) == ["b"]
    second, first = np.sort(parse_newick(midpoint.tree).depths()[:5])[-2:]
    assert first == pytest.approx(second, rel=0.01)
    for rooted in (outgroup, midpoint):
        assert rooted.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-3)
        assert rooted.num_parameters == plain.num_parameters


def test_the_best_root_is_at_least_as_likely_as_any_other(command):
    unrest = "UNREST{9,1,1,1,9,1,1,1,9,9,1,1}"
    simulated = phyloq.simulate(unrest, taxa=6, sites=2000, height=0.5, seed=1, prefix="sim")
    keywords = {"model": unrest, "fix_lengths": True}
    best, tree = (
        phyloq.fit("sim.fasta", tree="sim.true.nwk", root="best", **keywords),
        parse_newick(simulated.tree),
    )
    for node in range(tree.root):
        Path("other.nwk").write_text(format_newick(reroot(tree, node)))
        assert (
            phyloq.fit("sim.fasta", tree="other.nwk", **keywords).log_likelihood < best.log_likelihood + 0.1
        )


def test_an_objective_leaves_out_the_tree_prior(command):
    model = {"sequence": {"model": "JC"}, "clock": {"rate": 1}, "method": "mcmc"}
    objective = phyloq.objective(**INPUTS, model=model)
    gradient = objective.value_and_gradient(objective.start)[1]
    assert gradient.any() and gradient[objective.names.index("tree.population_size")] == 0


def test_bad_values_from_python_are_input_errors(command):
    objective = phyloq.objective(**INPUTS, model="HKY")
    for call in (
        lambda: phyloq.fit(**INPUTS, fix_lengths="no"),
        lambda: phyloq.fit(**INPUTS, model=""),
        lambda: objective.value("x"),
        lambda: objective.vector({"sequence.frequencies": [0.5, 0.5]}),
        lambda: objective.vector({"sequence.frequencies[A]": -1}),
    ):
        with pytest.raises(phyloq.InputError):
            call()


def test_the_longest_times_give_the_frequencies():
    model = phyloq.substitution_model("HKY{3}+F{0.1,0.2,0.3,0.4}")
    np.testing.assert_allclose(model.transition_matrices(1e300), [model.frequencies] * 4)
