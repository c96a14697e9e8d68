import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad

import phyloq
from phyloq.cli.main import execute
from phyloq.inference.ensemble import Goal
from phyloq.inference.sampler import NUMBERS, Sampler
from phyloq.io.traces import trace_lines
from phyloq.io.trees import read_tree, read_trees
from phyloq.spec.model_spec import read_spec
from phyloq.workflows import marginal, mcmc
from phyloq.workflows.job import Job
from phyloq.workflows.run import Run
from tests.inference.test_intervals import simulated_alignment
from tests.models.sequence.twin import random_alignment, sequence_model
from tests.toy_models import Thinned, run_chains
from tests.trees import random_tree

TREE = "(('São Paulo':0.1,b_1:0.2):0.05,((c:0.1,'d''e':0.15):0.1,(007:0.1,f:0.1):0.01):0.05);"
OFTEN = "import phyloq.workflows.chains as c; c.SECONDS_BETWEEN_CHECKPOINTS = 0; c._SAVING_SHARE = 0.3"
PROGRAM = f"{OFTEN}; from phyloq.cli.main import main; main()"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tree.nwk").write_text(TREE, encoding="utf-8")
    rows = random_alignment(read_tree("tree.nwk").names, 200).sequences()
    (tmp_path / "a.fasta").write_text(
        "".join(f">{name}\n{row.decode()}\n" for name, row in rows), encoding="utf-8"
    )
    return ["fit", "a.fasta", "-m", "HKY+G4", "--method", "mcmc", "--seed", "3", "--quiet"]


def traces(folder, prefix):
    return {path.name.partition(".")[2]: path.read_bytes() for path in folder.glob(f"{prefix}.trace*")}


def test_a_run_converges_and_its_files_agree(command, tmp_path):
    assert execute([*command, "-t", "tree.nwk", "-T", "1", "--prefix", "run"]) == 0
    result = json.loads((tmp_path / "run.json").read_text())
    tables = [np.genfromtxt(f"run.trace{chain}.log", names=True, deletechars="") for chain in range(1, 5)]
    assert np.array_equal(tables[0]["state"], np.arange(result["mcmc"]["draws"]))
    for name, entry in result["parameters"].items():
        draws = np.concatenate([table[name] for table in tables])
        assert entry["estimate"] == pytest.approx(np.median(draws)) and entry["sd"] == pytest.approx(
            draws.std(), 0.01
        )
        assert np.mean((entry["lower"] <= draws) & (draws <= entry["upper"])) == pytest.approx(
            0.95, abs=0.005
        )
        assert entry["ess"] >= 400 and entry["r_hat"] < 1.01
    trees = read_trees("run.trace2.trees")
    assert set(trees[0].names) == set(read_tree("tree.nwk").names)
    assert [tree.lengths.sum() for tree in trees] == pytest.approx(tables[1]["tree.length"])
    again = phyloq.fit("a.fasta", tree="run.nwk", model="run.model.yaml", fix_lengths=True, threads=1)
    assert again["log_likelihood"] == pytest.approx(result["log_likelihood"])


@pytest.mark.parametrize("tree", [["-t", "tree.nwk"], []])
def test_an_extended_run_is_the_same_as_a_longer_one(command, tmp_path, tree):
    command += [*tree, "--chains", "2", "-T", "1"]
    assert execute([*command, "--max-time", "0s", "--prefix", "broken"]) == 3
    for draws, prefix in (("7", "broken"), ("30", "broken"), ("30", "whole")):
        assert execute([*command, "--draws", draws, "--prefix", prefix]) == 3
    assert traces(tmp_path, "broken") == traces(tmp_path, "whole")
    assert traces(tmp_path, "whole")["trace2.log"].count(b"\n") == 31


@pytest.mark.parametrize(
    ("tree", "num_kills"),
    [
        (["-t", "tree.nwk"], 2),
        *(pytest.param(tree, 10, marks=pytest.mark.validate) for tree in (["-t", "tree.nwk"], [])),
    ],
)
def test_a_killed_run_resumes_exactly_on_other_threads(command, tmp_path, tree, num_kills):
    command += [*tree, "--draws", str(100 * num_kills), "--allow-unconverged"]
    assert execute([*command, "-T", "1", "--prefix", "whole"]) == 0
    rng, checkpoint = np.random.default_rng(0), tmp_path / "broken.checkpoint" / "chains"
    for attempt in range(num_kills):
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        arguments = [
            sys.executable,
            "-c",
            PROGRAM,
            *command,
            "-T",
            str(1 + attempt % 3),
            "--prefix",
            "broken",
        ]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, start_new_session=True) as process:
            while (
                process.poll() is None and (checkpoint.exists() and checkpoint.stat().st_mtime_ns) == before
            ):
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.1))
            number = signal.SIGTERM if attempt % 4 == 1 else signal.SIGKILL
            if process.poll() is None:
                os.killpg(process.pid, number)
        assert process.returncode in (0, -number, 128 + number)
        assert all(text.endswith(b"\n") for text in traces(tmp_path, "broken").values())
    assert execute([*command, "-T", "1", "--prefix", "broken"]) == 0
    assert traces(tmp_path, "broken") == traces(tmp_path, "whole")


def test_a_damaged_checkpoint_stops_the_run_and_spoils_nothing(command, tmp_path, capsys):
    command += ["-t", "tree.nwk", "--chains", "1", "-T", "1", "--prefix", "run"]
    execute([*command, "--draws", "10"])
    before, checkpoint = traces(tmp_path, "run"), tmp_path / "run.checkpoint" / "chains"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    assert execute([*command, "--draws", "20"]) == 2
    assert "damaged" in capsys.readouterr().err and traces(tmp_path, "run") == before


def test_traces_spell_numbers_as_java_does():
    lines = list(trace_lines(["a\tb", "info", "c"], np.array([[1, 2, 3], [np.inf, -np.inf, np.nan]]), 4))
    assert lines == ["state\ta b\tinfo\tc\n", "0\t1\t2\t3\n", "4\tInfinity\t-Infinity\tNaN\n"]


@pytest.mark.validate
@pytest.mark.skipif(not shutil.which("treeannotator"), reason="BEAST's tools are not installed")
@pytest.mark.parametrize("tree", [["-t", "tree.nwk"], []])
def test_beast_reads_the_traces(command, tmp_path, tree):
    execute([*command, *tree, "--draws", "200", "-T", "1", "--prefix", "run"])
    report = subprocess.run(
        ["loganalyser", "-burnin", "0", "run.trace1.log"], capture_output=True, text=True
    ).stdout
    mean = next(float(line.split()[1]) for line in report.splitlines() if line.startswith("tree.length"))
    assert mean == pytest.approx(np.loadtxt("run.trace1.log", skiprows=1)[:, -1].mean(), 1e-3)
    environment = os.environ | {"JAVA_TOOL_OPTIONS": "-Dfile.encoding=UTF-8"}
    subprocess.run(["treeannotator", "run.trace1.trees", "best.nex"], check=True, env=environment)
    annotated = (tmp_path / "best.nex").read_text(encoding="utf-8")
    assert "ntax=6" in annotated and "d'e" in annotated and "length_median" in annotated


def test_stepping_stones_match_quadrature(tmp_path):
    (tmp_path / "pair.fasta").write_text(f">a\n{'A' * 300}\n>b\n{'A' * 270}{'C' * 30}\n")
    spec = {
        "sequence": {"model": "JC"},
        "tree": {"branch_lengths": {"prior": {"distribution": "exponential", "rate": 2}}},
    }

    def density(length):
        changed = 0.25 - 0.25 * np.exp(-4 / 3 * length)
        return np.exp(270 * np.log(1 - 3 * changed) + 30 * np.log(changed) + 130) * 2 * np.exp(-2 * length)

    expected = np.log(quad(density, 0, 1, points=[0.1])[0]) - 130 - 300 * np.log(4)
    result = phyloq.fit(tmp_path / "pair.fasta", model=spec, marginal_likelihood=True, seed=1, threads=1)
    estimate = result["marginal_likelihood"]
    assert estimate["standard_error"] < 0.2
    assert estimate["log_value"] == pytest.approx(expected, abs=4 * estimate["standard_error"])


def test_stepping_stones_integrate_over_latent_arrays(monkeypatch):
    """The count's factorials are left out of the complete likelihood, and must cancel."""
    model = Thinned().model
    job = Job(read_spec({"sequence": {"model": "JC"}}), None, {}, "mcmc", True, False, model.tree)
    monkeypatch.setattr(Job, "build", lambda *_: model)
    marginal.add_marginal_likelihood(Run(), job, fit := mcmc.sample(Run(), job))
    estimate = fit.findings.results["marginal_likelihood"]
    assert estimate["log_value"] == pytest.approx(
        stats.nbinom(2, 2 / 3).logpmf(3), abs=4 * estimate["standard_error"]
    )
    assert estimate["standard_error"] < 0.15


@pytest.mark.validate
def test_simulation_based_calibration():
    """The rank of a true value among posterior draws is uniform (Talts et al. 2018)."""
    section = {
        "model": "GTR+G4",
        "exchange_rates": {"prior": {"distribution": "dirichlet", "concentration": 2}},
        "frequencies": {"prior": {"distribution": "dirichlet", "concentration": 5}},
        "gamma_shape": {"prior": {"distribution": "lognormal", "log_mean": 0, "log_sd": 0.7}},
    }
    tree, rng, ranks = random_tree(5), np.random.default_rng(0), []
    truth = sequence_model(section, tree, random_alignment(tree.names, 100))
    for seed in range(200):
        values = {
            "sequence.exchange_rates": rng.dirichlet(np.full(6, 2)),
            "sequence.frequencies": rng.dirichlet(np.full(4, 5)),
            "sequence.gamma_shape": rng.lognormal(0, 0.7, 1),
            "tree.branch_lengths": rng.dirichlet(np.ones(7)) * rng.exponential(10),
        }
        model = sequence_model(section, tree, simulated_alignment(truth, values, rng))
        draws = run_chains(Sampler(model), Goal(draws=117), seed, 1).draws(NUMBERS)[0, 2::3, 1:]
        true_numbers = [model.log_likelihood(values), *model.summarise(values).values()]
        ranks.append((np.delete(draws, 1, axis=1) < true_numbers).sum(axis=0))
    p_values = [
        stats.chisquare(np.bincount(column // 4, minlength=10)).pvalue for column in np.transpose(ranks)
    ]
    print("chi-squared p", np.round(p_values, 3))
    assert min(p_values) > 0.01 / len(p_values)
