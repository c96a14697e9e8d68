"""Dating from the files to the results."""

import csv
from pathlib import Path

import numpy as np
import pytest

import phyloq
from phyloq.core.editing import reorder_tips
from phyloq.core.splits import clades
from phyloq.io.newick import parse_newick
from phyloq.io.trees import read_tree
from tests.trees import differences

QUIET = {"threads": 1, "quiet": True, "seed": 1}
SEQUENCE = {"model": "HKY{4}+FQ"}
COALESCENT = {"prior": {"model": "coalescent", "population_size": 4}}
BRIEF = {"method": "mcmc", "chains": 2, "draws": 150}


class Data:
    def __init__(self, folder, spec, **options):
        self.prefix = str(folder / "data")
        self.truth = phyloq.simulate({"sequence": SEQUENCE, **spec}, prefix=self.prefix, **QUIET, **options)
        self.tree = read_tree(self.prefix + ".true.nwk")
        self.height = self.tree.depths().max()

    def inputs(self, **options):
        table = Path(self.prefix + ".traits.tsv")
        files = {"alignment": self.prefix + ".fasta", "tree": self.prefix + ".true.nwk"}
        return files | {"traits": table if table.exists() else None} | QUIET | options

    def fit(self, clock, others=None, **options):
        return phyloq.fit(
            **self.inputs(model={"sequence": SEQUENCE, "clock": clock, **(others or {})}) | options
        )

    def with_dates(self, path, dates):
        rows = (f"{name}\t{date}\n" for name, date in zip(self.truth.names, dates, strict=True))
        path.write_text("name\tdate\n" + "".join(rows))
        return path


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    spec = {
        "clock": {"rate": 0.004, "dates": "date"},
        "discrete": {"column": "place", "states": ["A", "B", "C"], "model": "ER", "rate": 0.3},
        "continuous": {"columns": ["size"], "model": "BM", "diffusion": [[0.5]]},
        "tree": COALESCENT,
    }
    return Data(tmp_path_factory.mktemp("serial"), spec, taxa=30, sampling_span=10, defaults=True)


@pytest.fixture(scope="module")
def living(tmp_path_factory):
    return Data(tmp_path_factory.mktemp("living"), {"clock": {"rate": 0.01}, "tree": COALESCENT}, taxa=8)


def covers(result, name, truth):
    return result.parameters[name]["lower"] <= truth <= result.parameters[name]["upper"]


def estimate(result, name):
    return result.parameters[name]["estimate"]


@pytest.mark.parametrize("options", [{"intervals": "laplace"}, BRIEF], ids=["ml", "mcmc"])
@pytest.mark.parametrize("model", ["strict", "relaxed"])
def test_a_joint_model_recovers_what_it_simulated(serial, model, options):
    traits = {
        "discrete": {"column": "place", "model": "ER"},
        "continuous": {"columns": ["size"], "model": "BM"},
    }
    result = serial.fit({"dates": "date", "model": model}, traits, ancestral=True, **options)
    truths = {"clock.rate": 0.004, "tree.root_date": 2020 - serial.height, "discrete.rate": 0.3}
    assert all(covers(result, *pair) for pair in truths.items())
    assert covers(result, "continuous.diffusion[size,size]", 0.5)
    assert {"date", "date_95%_HPD", "rate", "place", "size"} <= result.findings.annotations.keys()
    assert any("held fixed" in note for note in result.notes) == ("method" in options)
    tree = reorder_tips(parse_newick(result.tree), serial.truth.names)
    root = result.findings.annotations["date"][-1]
    assert root + tree.depths()[:30] == pytest.approx(serial.truth.traits["date"], abs=1e-6)


@pytest.mark.parametrize("options", [{}, BRIEF], ids=["ml", "mcmc"])
@pytest.mark.parametrize("model", ["strict", "relaxed"])
def test_the_written_model_and_tree_give_the_likelihood_again(serial, model, options, tmp_path):
    prefix = str(tmp_path / "fit")
    first = serial.fit({"dates": "date", "model": model}, prefix=prefix, **options)
    again = phyloq.fit(**serial.inputs(model=prefix + ".model.yaml", tree=prefix + ".nwk", fix_lengths=True))
    assert again.log_likelihood == pytest.approx(first.log_likelihood, abs=1e-3)
    assert estimate(again, "tree.root_date") == pytest.approx(estimate(first, "tree.root_date"))
    with Path(prefix + ".root_to_tip.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    slope = np.polyfit(*([float(row[key]) for row in rows] for key in ("date", "distance")), 1)[0]
    assert first.clock["root_to_tip"]["slope"] == pytest.approx(slope)


def test_without_correction_the_fit_is_the_maximum_of_the_objective(serial):
    from scipy.optimize import minimize

    objective = phyloq.objective(**serial.inputs(model={"sequence": SEQUENCE, "clock": {"dates": "date"}}))
    x = objective.start.clip(-3, 3)
    x[0] = objective.start[0]
    assert objective.value_and_gradient(x)[1] == pytest.approx(differences(objective.value, x), abs=1e-4)
    found = minimize(lambda x: tuple(-each for each in objective.value_and_gradient(x)), x, jac=True)
    plain, corrected = serial.fit({"dates": "date", "bias_correction": False}), serial.fit({"dates": "date"})
    assert plain.log_likelihood == pytest.approx(-found.fun, abs=0.01)
    assert corrected.parameters["clock.rate"]["uncorrected"] == pytest.approx(estimate(plain, "clock.rate"))


def test_the_topology_and_root_can_be_kept(serial):
    result = serial.fit({"dates": "date", "polytomies": "keep"}, root="keep")
    assert set(clades(reorder_tips(parse_newick(result.tree), serial.tree.names))) == set(clades(serial.tree))


def test_the_tree_can_be_inferred(serial):
    assert covers(serial.fit({"dates": "date"}, tree=None, fast=True), "clock.rate", 0.004)


@pytest.mark.parametrize("options", [{}, BRIEF], ids=["ml", "mcmc"])
def test_partial_missing_and_wrong_dates_are_estimated(serial, tmp_path, options):
    truth = np.array(serial.truth.traits["date"])
    dates = [f"{int(truth[0])}-XX-XX", "", truth[2] - 100, *truth[3:]]
    result = serial.fit({"dates": "date"}, traits=serial.with_dates(tmp_path / "dates.tsv", dates), **options)
    found = dict(list(row[:2]) for row in result.findings.tables["dates"].rows)
    assert found[serial.truth.names[0]] == pytest.approx(int(truth[0]) + 0.5, abs=0.5 + 1e-9)
    assert [found[name] for name in serial.truth.names[:3]] == pytest.approx(truth[:3], abs=2.5)
    assert result.clock["outliers"] == [serial.truth.names[2]]
    assert covers(result, "clock.rate", 0.004)


def test_ages_give_the_same_tree_as_dates(serial, tmp_path):
    table = serial.with_dates(tmp_path / "ages.tsv", 2025 - np.array(serial.truth.traits["date"]))
    by_age, by_date = (
        serial.fit({"dates": "date", "date_format": "age"}, traits=table),
        serial.fit({"dates": "date"}),
    )
    assert 2025 - estimate(by_age, "tree.root_age") == pytest.approx(
        estimate(by_date, "tree.root_date"), abs=0.1
    )


@pytest.mark.parametrize(
    ("age", "lowest", "highest"),
    [
        (50, 50, 50),
        ([40, 60], 40, 60),
        ({"prior": {"distribution": "normal", "mean": 50, "sd": 2}}, 49.9, 50.1),
        ({"prior": {"distribution": "lognormal", "log_mean": 1, "log_sd": 1}, "offset": 49}, 49.9, 50.1),
    ],
)
def test_a_calibration_sets_the_time_scale(living, age, lowest, highest):
    result = living.fit({"calibrations": [{"mrca": list(living.tree.names), "age": age}]})
    root = estimate(result, "tree.root_age")
    assert lowest <= root <= highest
    assert root * estimate(result, "clock.rate") == pytest.approx(0.01 * living.height, rel=0.25)
    assert result.log_likelihood == pytest.approx(living.fit({"rate": 0.01}).log_likelihood, abs=2)


@pytest.mark.parametrize("model", ["strict", "relaxed"])
def test_the_sampler_finds_the_coalescent_height_under_the_prior(living, model):
    clock = {"rate": 0.01, "model": model} | ({"dispersion": 0.01} if model == "relaxed" else {})
    others = {"tree": COALESCENT, "mcmc": {"prior_only": True}}
    height = living.fit(clock, others, **BRIEF | {"draws": 1000}).parameters["tree.height"]
    assert height["mean"] == pytest.approx(2 * 4 * (1 - 1 / 8), abs=4 * height["sd"] / height["ess"] ** 0.5)


@pytest.mark.parametrize(
    ("clock", "others", "message"),
    [
        ({}, {}, "nothing sets the time scale"),
        ({"rate": {"start": 0.01}}, {}, "nothing sets the time scale"),
        ({"calibrations": [{"mrca": ["t1", "t2"], "age": {"min": 3}}]}, {}, "one side only"),
        ({"calibrations": [{"mrca": ["t1", "t99"], "age": 3}]}, {}, "no such tip"),
        ({"calibrations": [{"mrca": ["t1", "t2"], "age": [5, 3]}]}, {}, "smaller number first"),
        ({"calibrations": [{"mrca": ["t1", "t2"], "date": 1990}]}, {}, "calendar dates"),
        ({"calibrations": [{"mrca": ["t1", "t2"], "age": age} for age in (3, 4)]}, {}, "Calibration 1"),
        ({"dates": "date"}, {}, "no table"),
        ({"rate": 1e-300}, {}, "out of range"),
        ({"rate": 1, "dispersion": 1}, {}, "relaxed clock"),
        (
            {"rate": 1},
            {"tree": {"prior": {"model": "coalescent", "death_rate": 1}}},
            "has only population_size",
        ),
    ],
)
def test_bad_specs_are_refused(living, clock, others, message):
    with pytest.raises(phyloq.InputError, match=message):
        living.fit(clock, others)


def test_bad_inputs_are_refused(serial, living, tmp_path):
    with pytest.raises(phyloq.InputError, match="no tip is certainly older"):
        serial.fit({"dates": "date"}, traits=serial.with_dates(tmp_path / "same.tsv", [2010] * 30))
    with pytest.raises(phyloq.InputError, match="does not use the table"):
        serial.fit({"rate": 0.01})
    with pytest.raises(phyloq.InputError, match="needs a time tree"):
        serial.fit({}, traits=None, fix_lengths=True)


@pytest.mark.parametrize("prior", ["exponential", "birth-death"])
def test_each_tree_prior_is_sampled(serial, prior):
    result = serial.fit({"dates": "date"}, {"tree": {"prior": prior}}, **BRIEF)
    assert covers(result, "tree.growth_rate", 0)
    assert covers(result, "clock.rate", 0.004)


def test_influenza(shared_data):
    folder, spec = shared_data / "flu_na", {"sequence": {"model": "HKY+G4"}, "clock": {"dates": "date"}}
    files = {"traits": folder / "traits.csv", "tree": folder / "tree.nwk"}
    result = phyloq.fit(folder / "alignment.fasta", model=spec, **files, **QUIET)
    assert 2.0e-3 < estimate(result, "clock.rate") < 3.3e-3
    assert 1964 < estimate(result, "tree.root_date") < 1968
    assert covers(result, "tree.root_date", 1964.6)  # TreeTime's.
    assert result.tests["clock.temporal_signal"]["p_value"] < 0.01


@pytest.mark.parametrize("bias_correction", [True, False])
def test_a_maximum_with_an_ancestor_at_the_turn_of_its_tip_s_year_converges(tmp_path, bias_correction):
    folder = Path(__file__).parents[2] / "data" / "outbreak"
    with (folder / "traits.tsv").open() as stream:
        rows = [f"{row['name']}\t{row['date'][:4]}\n" for row in csv.DictReader(stream, delimiter="\t")]
    (tmp_path / "years.tsv").write_text("name\tdate\n" + "".join(rows))
    model = {"sequence": {"model": "HKY"}, "clock": {"dates": "date", "bias_correction": bias_correction}}
    result = phyloq.fit(
        folder / "alignment.fasta",
        tree=folder / "tree.nwk",
        traits=tmp_path / "years.tsv",
        model=model,
        **QUIET,
    )
    assert result["converged"]
