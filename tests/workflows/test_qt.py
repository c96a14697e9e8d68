"""QT fits through the Python API and the command."""

import csv
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

import phyloq
from phyloq.cli.main import execute
from phyloq.io.newick import format_newick, parse_newick
from phyloq.models.qt import draws, estimation
from phyloq.models.qt.component import LAMBDA, MU, NU, named
from phyloq.models.qt.counts import Counts
from phyloq.models.qt.proposal import Proposal, settle
from phyloq.models.qt.single import Filter
from phyloq.workflows.qt import maximum
from tests.models.qt.twin import Twin, simulated_model
from tests.trees import random_tree

RATES = {"mu": 0.1, "lambda": 0.2, "nu": 1.0, "p": 0.06}
TRUTH = {"sequence": {"model": "HKY{4}+FQ+G4{0.7}"}, "discrete": {"states": ["a", "b"]}, "qt": RATES}
MODEL = {"sequence": {"model": "HKY+FQ+G4"}, "discrete": {}, "qt": {"algorithm": 2}}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("qt") / "gene"
    phyloq.simulate(model=TRUTH, taxa=30, height=1, sites=500, seed=4, history=True, prefix=prefix, threads=1)
    files = {"alignment": f"{prefix}.fasta", "traits": f"{prefix}.traits.tsv", "tree": f"{prefix}.true.nwk"}
    return files | {"seed": 1, "threads": 1}


@pytest.fixture(scope="module")
def fitted(inputs, tmp_path_factory):
    return phyloq.fit(
        **inputs, model=MODEL, intervals="laplace", prefix=tmp_path_factory.mktemp("fit") / "fit"
    )


@pytest.mark.parametrize(
    ("name", "gene", "expected"), [("qt1", "gene_3", -15.190910), ("qt2", "gene_200", -507.113565)]
)
def test_the_reference_likelihoods(shared_data, name, gene, expected):
    folder, spec = shared_data / "qt_tiny", shared_data.parent / "specs" / f"{name}_fixed.yaml"
    files = {
        "alignment": folder / f"{gene}.fasta",
        "traits": folder / "traits.tsv",
        "tree": folder / "tree.nwk",
    }
    result = phyloq.fit(**files, model=spec, seed=1, threads=1)
    assert result.log_likelihood == pytest.approx(expected, abs=0.012)
    assert 0 < result.log_likelihood_standard_error < 0.004


def test_algorithm_2_recovers_its_parameters_and_its_jumps(fitted, inputs):
    assert fitted.converged and fitted.tests["qt.link"]["p_value"] < 0.01
    for name, truth in RATES.items():
        entry = fitted.parameters[f"qt.{name}"]
        assert entry["lower"] <= truth < entry["upper"] < 10 * truth
    history, found = (
        Path(inputs["tree"]).with_suffix(".nex").read_text(),
        Path(f"{fitted.prefix}.nex").read_text(),
    )
    true_jumps, jumps = (
        np.array([float(piece.replace("]", ",").split(",")[0]) for piece in text.split("qt.jumps=")[1:]])
        for text in (history, found)
    )
    assert len(jumps) == 58 and np.abs(jumps - true_jumps).sum() < 0.2 * true_jumps.sum()


def test_the_fitted_spec_gives_the_same_likelihood_and_the_truth_a_lower_one(fitted, inputs):
    again = phyloq.fit(**inputs | {"seed": 2}, model=f"{fitted.prefix}.model.yaml")
    assert again.log_likelihood == pytest.approx(fitted.log_likelihood, abs=0.05)
    truth = phyloq.fit(**inputs, model=TRUTH | {"qt": RATES | {"test": False}})
    assert 0 < fitted.log_likelihood - truth.log_likelihood < 8 and not truth.tests


def test_the_unit_of_time_changes_only_the_rates(fitted, inputs, tmp_path):
    tree = parse_newick(fitted.tree)
    (tmp_path / "years.nwk").write_text(format_newick(tree.with_lengths(tree.lengths * 1e7)))
    scaled = phyloq.fit(**inputs | {"tree": tmp_path / "years.nwk"}, model=MODEL)
    assert scaled.log_likelihood == pytest.approx(fitted.log_likelihood, abs=0.05)
    assert scaled.parameters[NU]["estimate"] * 1e7 == pytest.approx(
        fitted.parameters[NU]["estimate"], rel=0.03
    )


@pytest.mark.validate
def test_algorithm_1_reaches_the_exact_maximum_on_a_short_gene():
    rng, truth = np.random.default_rng(3), named({MU: 0.4, LAMBDA: 0.5, NU: 2.0})
    joint = simulated_model(random_tree(25, 1), 2, truth, {"algorithm": 1}, "JC", rng)[0]

    def exact(x):
        return Twin(joint, joint.values | named(dict(zip(truth, np.exp(x), strict=True)))).single()

    peak = maximum.ascend(joint, joint.values | truth, rng)
    x = np.log([peak.values[name][0] for name in truth])
    assert peak.converged and -minimize(lambda x: -exact(x), x, tol=1e-2).fun - exact(x) < 0.03


def test_many_genes_give_one_table_with_q_values(inputs, tmp_path, capsys):
    unlinked = {"model": "HKY{4}+FQ+G4{0.7}", "tree": inputs["tree"], "sites": 60, "threads": 1}
    phyloq.simulate(**unlinked, seed=1, prefix=tmp_path / "other")
    (tmp_path / "qt.yaml").write_text("sequence: {model: JC+G4}\ndiscrete: {}\nqt: {algorithm: product}\n")
    (tmp_path / "broken.fasta").write_text(">nobody\nACGT\n")
    genes = [inputs["alignment"], str(tmp_path / "other.fasta"), str(tmp_path / "broken.fasta")]
    options = ["--traits", inputs["traits"], "-t", inputs["tree"], "-m", str(tmp_path / "qt.yaml"), "-T", "1"]
    assert execute(["fit", *genes, *options, "--seed", "1", "--prefix", f"{tmp_path}/genes/"]) == 4
    assert "q_value" in capsys.readouterr().out
    with (tmp_path / "genes" / "summary.tsv").open() as table:
        *rows, failed = csv.DictReader(table, delimiter="\t")
    p_values, found = (np.array([float(row[f"qt.link.{key}_value"]) for row in rows]) for key in "pq")
    np.testing.assert_allclose(found, np.minimum(2 * p_values, p_values.max()), rtol=1e-5)
    assert failed["qt.link.q_value"] == ""
    assert len((tmp_path / "genes" / "other.qt.sites.tsv").read_text().splitlines()) == 61


def overrating(joint, values):
    gains = settle(joint, values)[0].gains
    wrong = gains + 4.0 * np.arange(gains.shape[1])
    return Proposal(joint, values, lambda _: wrong, wrong.shape[1], wrong.shape[1])


@pytest.mark.parametrize("algorithm", [1, 2])
def test_the_likelihood_resumes_from_its_last_batch_with_any_threads(
    inputs, tmp_path, monkeypatch, algorithm
):
    rates = RATES | {"algorithm": algorithm, "test": False} | ({"p": None} if algorithm == 1 else {})
    options, owner = (
        inputs | {"model": TRUTH | {"qt": rates}},
        (Filter, "batch") if algorithm == 1 else (estimation, "_run_both_ways"),
    )
    monkeypatch.setattr(draws, "BATCH_SECONDS", 0)
    monkeypatch.setattr(draws, "SMALLEST_ERROR", 0.5)
    monkeypatch.setattr(Counts, "is_slow", True)
    # Gains that overrate every burst call for annealing.
    monkeypatch.setattr(estimation, "settle", lambda joint, values, *_: (overrating(joint, values), None))
    work, calls, last = getattr(*owner), [], 0

    def counted(*arguments):
        calls.append(None)
        if len(calls) == last:
            raise RuntimeError("cut short")
        return work(*arguments)

    monkeypatch.setattr(*owner, counted)
    whole = phyloq.fit(**options)
    last, calls = len(calls), []
    with pytest.raises(RuntimeError, match="cut short"):
        phyloq.fit(**options, prefix=tmp_path / "resumed")
    resumed = phyloq.fit(**options | {"threads": 2}, prefix=tmp_path / "resumed")
    assert "annealing" in whole.qt["likelihood"]["method"] or algorithm == 1
    assert last > 1 and len(calls) == last + 1
    assert resumed.log_likelihood == whole.log_likelihood and resumed.qt == whole.qt


def test_differing_sequences_at_no_distance_are_refused(tmp_path):
    files = {
        "alignment": ">a\nAC\n>b\nAG\n>c\nAG\n",
        "traits": "name,x\na,u\nb,u\nc,v\n",
        "tree": "((a:0,b:0):1,c:1);",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(phyloq.InputError, match="branches of length 0"):
        phyloq.fit(**{name: tmp_path / name for name in files}, model=MODEL, threads=1)


@pytest.mark.parametrize("algorithm", [1, 2])
def test_a_resumed_chain_is_the_same_chain_and_annotates_the_tree(inputs, tmp_path, algorithm):
    model = TRUTH | {"qt": {"algorithm": algorithm, "mu": 0.1, "test": False}}
    options = inputs | {"model": model, "method": "mcmc", "chains": 1, "allow_unconverged": True}
    phyloq.fit(**options, draws=4, prefix=tmp_path / "resumed")
    results = [phyloq.fit(**options, draws=8, prefix=tmp_path / name) for name in ("resumed", "whole")]
    assert results[0].parameters == results[1].parameters and results[0].qt == results[1].qt
    assert results[0].qt["expected_jumps"] > 0 and "qt.probability=" in (tmp_path / "whole.nex").read_text()
