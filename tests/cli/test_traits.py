"""Tables, roots and simulations of traits, through the command."""

from pathlib import Path

import numpy as np
import pytest

import phyloq
from tests.commands import files, result

FIT = "fit --traits x.csv -t tree.nwk "


@pytest.fixture(autouse=True)
def tables(command):
    Path("x.csv").write_text("name,x\na,A\nb,A\nc,B\nd,B\ne,A\n")
    Path("y.csv").write_text("name,y\na,A\nb,B\nc,B\nd,A\n")


@pytest.mark.parametrize("model", ["ER --columns x", "x.yaml"])
def test_an_unused_table_is_refused(command, model):
    Path("x.yaml").write_text("discrete: {column: x}")
    assert "does not use y.csv" in command(FIT + f"--traits y.csv --prune -m {model}", status=2).err


def test_a_column_loses_no_tips_to_the_table_of_another(command):
    command(FIT + "--traits y.csv --columns x,y --prune -m ER")
    first = result("x.phyloq/x")
    assert (first["data"]["num_tips"], result("x.phyloq/y")["data"]["num_tips"]) == (5, 4)
    command(" ".join(first["provenance"]["command"][1:]) + " --prefix alone")
    assert result("alone")["parameters"] == first["parameters"]


def test_only_what_depends_on_the_root_asks_for_one(command):
    assert "The tree is unrooted" in command(FIT + "-m SYM --prefix loose").out
    command(FIT + "-m SYM --outgroup a --prefix rooted")
    assert result("loose")["log_likelihood"] == pytest.approx(result("rooted")["log_likelihood"])
    Path("one_way.yaml").write_text("discrete: {model: ER, forbidden: [B->A]}")
    Path("known.yaml").write_text("discrete: {model: ER, root: {A: 1}}")
    for model in ("ARD", "one_way.yaml", "known.yaml", "ER --ancestral"):
        assert "looks unrooted" in command(FIT + f"-m {model}", status=2).err


def test_a_kept_root_is_kept_by_the_written_model(command):
    command(FIT + "-m ARD --root keep --prefix first")
    command("fit --traits x.csv -t first.nwk -m first.model.yaml --fix-lengths --prefix again")
    assert result("again")["log_likelihood"] == pytest.approx(result("first")["log_likelihood"])


def test_rates_of_zero_are_flagged_and_the_objective_takes_the_estimates(command):
    Path("x.csv").write_text("name,x\na,A\nb,A\nc,B\nd,C\ne,A\n")
    inputs = {"traits": "x.csv", "tree": "tree.nwk", "model": "ARD", "root": "keep"}
    fitted = phyloq.fit(**inputs, seed=1)
    rates = [entry for name, entry in fitted.parameters.items() if "->" in name]
    largest = max(entry["estimate"] for entry in rates)
    flags = ["at_bound" in entry for entry in rates]
    assert any(flags) and flags == [entry["estimate"] < 1e-5 * largest for entry in rates]
    assert "~0" in fitted.summary()
    objective = phyloq.objective(**inputs)
    x = objective.vector({name: entry["estimate"] for name, entry in fitted.parameters.items()})
    assert objective.value(x) == pytest.approx(fitted.log_likelihood)


def test_states_whose_transitions_would_share_a_name_are_refused(command):
    Path("x.csv").write_text("name,x\na,A->B\nb,A\nc,B->C\nd,C\ne,A\n")
    assert "could mean two things" in command(FIT + "-m ER", status=2).err


@pytest.mark.parametrize(
    ("keys", "variance"),
    [
        ({"coefficients": 0, "random_effects": 0.5}, 2 * 0.5**2),
        ({"model": "gp", "variance": 0.3, "length_scale": 1}, 2 * 0.3 * (1 - np.exp(-1))),
    ],
)
def test_random_rates_are_drawn_for_each_replicate(keys, variance):
    """The predictor's two values are sqrt(2) standard deviations apart."""
    Path("z.csv").write_text(",A,B\nA,,1\nB,2,\n")
    model = {"discrete": {"predictors": {"z": "z.csv"}, "rate": 1, **keys}}
    drawn = phyloq.simulate(model, tree="tree.nwk", replicates=300, seed=1, threads=1, quiet=True)
    logs = np.log([list(each.model["discrete"]["relative_rates"].values()) for each in drawn])
    assert np.var(logs[:, 0] - logs[:, 1]) == pytest.approx(variance, rel=0.25)


def test_brownian_motion_is_simulated_from_a_default_root(command):
    Path("bm.yaml").write_text("continuous: {columns: [x], model: BM, diffusion: 1e-12}")
    assert abs(float(command("simulate -m bm.yaml --taxa 3").out.split()[-1])) < 1e-4


def test_more_replicates_and_histories_continue_a_simulation(command):
    line = "simulate -m ARD --defaults --taxa 9 --prefix s "
    command(line + "--replicates 1")
    before = files()
    command(line + "--replicates 2 --history")
    command(line + "--replicates 3")
    assert Path("s.1.traits.tsv").read_bytes() == before["s.1.traits.tsv"]
    assert {"1.true.nex", "3.true.nex"} <= set(result("s.true")["files"])
    assert "--replicates" in command(line, status=2).err
