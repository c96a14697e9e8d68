"""Runs that compile from nothing, and so take minutes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import phyloq
from tests.commands import FIT, result, start

pytestmark = pytest.mark.validate

SEQUENCES = {
    "dna": ("JC", "JC", "HKY", "GTR+G4", "GTR+I+G4", "K80+R3", "UNREST"),
    "protein": ("LG", "LG", "WAG+G4", "JTT+F+G4"),
    "binary": ("MK --states 01", "MK", "GTR+G4"),
}
TRAITS = {"discrete": ("ER --states A,B,C", "ER", "SYM", "ARD"), "continuous": ("BM", "BM", "OU")}


def likelihood(process):
    printed, logged = process.communicate()
    assert process.returncode == 0, logged
    return json.loads(printed)["log_likelihood"]


@pytest.fixture
def fits(command):
    """Sixteen command lines, each with a model of its own."""
    lines = []
    for name, (truth, *models) in (SEQUENCES | TRAITS).items():
        command(f"simulate -m {truth} --defaults --taxa 12 --seed 1 --prefix {name}")
        data = f"{name}.fasta" if name in SEQUENCES else f"--traits {name}.traits.tsv"
        lines += [f"fit {data} -t {name}.true.nwk -m {model} --seed 1 --print json" for model in models]
    return [f"{line} --prefix run{number} --redo" for number, line in enumerate(lines)]


def test_sixteen_first_runs_at_once_agree_with_later_ones(command, fits):
    expected = [json.loads(command(line).out)["log_likelihood"] for line in fits]
    environment = os.environ | {"PHYLOQ_CACHE": "cache"}
    first = [start(line, env=environment) for line in fits]
    assert len(first) == 16
    assert [likelihood(process) for process in first] == expected
    assert [likelihood(start(line, env=environment)) for line in fits] == expected


def test_a_read_only_install_and_home_work(command):
    command(FIT + " --seed 1")
    shutil.copytree(Path(phyloq.__file__).parent, "site/phyloq", ignore=shutil.ignore_patterns("__pycache__"))
    Path("home").mkdir()
    subprocess.run(["chmod", "-R", "a-w", "site", "home"], check=True)
    environment = {"HOME": str(Path("home").resolve()), "PYTHONPATH": "site", "PATH": os.environ["PATH"]}
    as_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    process = start(FIT + " --seed 1 --print json --prefix again", as_user, env=environment)
    assert likelihood(process) == pytest.approx(result()["log_likelihood"], rel=1e-9)
    assert not [*Path("home").iterdir(), *Path("site").rglob("__pycache__")]


@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx2,+fma"), ("generic", "")])
def test_other_processors_give_the_same_likelihood(command, fits, name, features):
    if features and "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no AVX2")
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    for number, line in enumerate(fits):
        expected = json.loads(command(line).out)["log_likelihood"]
        fixed = f"-t run{number}.nwk -m run{number}.model.yaml --fix-lengths --print json --redo"
        process = start(f"{line.partition(' -t ')[0]} {fixed}", env=environment)
        assert likelihood(process) == pytest.approx(expected, rel=1e-9)


def test_warmup_leaves_the_examples_nothing_to_compile(tmp_path):
    environment = os.environ | {"PHYLOQ_CACHE": str(tmp_path)}
    with start("warmup", env=environment) as process:
        logged = process.communicate()[1]
    assert process.returncode == 0, logged
    compiled = set(tmp_path.rglob("*"))
    manual = [*process.args[:2], "pytest", "-k", "examples", Path(__file__).parents[1] / "docs"]
    subprocess.run(manual, env=environment, check=True)
    assert sorted(path.name for path in set(tmp_path.rglob("*")) - compiled) == []
