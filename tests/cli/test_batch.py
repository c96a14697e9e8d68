import csv
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from phyloq.workflows.naming import distinct_names
from tests.commands import files, result, start, wait_until, write_alignment

GENES = "g0.fasta g1.fasta g2.fasta g3.fasta"
OPTIONS = " -m HKY --seed 3 --prefix "
MPIEXEC = ["mpiexec", "-n", "3"]
MPI_PERMISSIONS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


@pytest.fixture
def genes(command):
    for seed, name in enumerate(GENES.split()):
        write_alignment(name, seed, "abcdefg")


@pytest.fixture
def mpi(monkeypatch):
    probe = [sys.executable, "-c", "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI"]
    if not shutil.which("mpiexec") or subprocess.run(probe, capture_output=True).returncode:
        assert not os.environ.get("PHYLOQ_REQUIRE_MPI")
        pytest.skip("no MPI here; install Open MPI and phyloq[mpi]")
    for name, value in MPI_PERMISSIONS.items():
        monkeypatch.setenv(name, value)


def summary(folder):
    with Path(folder, "summary.tsv").open() as stream:
        return {row["name"]: row for row in csv.DictReader(stream, delimiter="\t")}


def test_a_bad_file_is_reported_and_the_rest_resume(command, genes):
    Path("g1.fasta").write_text(">a\nACGT\n>b\nAC\n")
    printed = command(f"fit {GENES}{OPTIONS}out", status=4)
    assert "3 of 4" in printed.out and max(map(len, printed.out.splitlines())) <= 80
    rows, trees = summary("out"), Path("out/trees.nwk").read_text().splitlines(keepends=True)
    assert [row["status"] for row in rows.values()] == ["ok", "failed", "ok", "ok"]
    assert "g1.fasta" in rows["g1"]["error"]
    assert float(rows["g2"]["log_likelihood"]) == result("out/g2")["log_likelihood"]
    assert trees[int(rows["g2"]["tree_line"]) - 1] == Path("out/g2.nwk").read_text()
    written = Path("out/g0.json").stat().st_mtime_ns
    write_alignment("g1.fasta")
    command(f"fit {GENES} gene.fasta -m HKY --prefix out")
    assert [row["status"] for row in summary("out").values()] == ["ok"] * 5
    assert Path("out/g0.json").stat().st_mtime_ns == written


def test_a_job_depends_on_neither_the_workers_nor_the_other_jobs(command, genes):
    command(f"fit {GENES}{OPTIONS}serial")
    command(f"fit {GENES}{OPTIONS}parallel -T 2")
    command(f"fit g2.fasta{OPTIONS}alone/")
    assert summary("serial") == summary("parallel")
    assert Path("serial/trees.nwk").read_text() == Path("parallel/trees.nwk").read_text()
    assert len({row["seed"] for row in summary("serial").values()}) == 4
    assert summary("alone")["g2"] == summary("serial")["g2"] | {"tree_line": "1"}


def test_a_folder_filled_one_command_at_a_time_lists_every_fit(command, genes):
    command(f"fit g0.fasta g1.fasta{OPTIONS}together")
    for name in ("g0", "g1"):
        command(f"fit {name}.fasta{OPTIONS}apart/")
    for name in ("summary.tsv", "trees.nwk"):
        assert Path("apart", name).read_text() == Path("together", name).read_text()


def test_a_changed_batch_is_refused_until_it_is_redone(command, genes):
    command("fit g0.fasta g1.fasta -m JC")
    before = files("g0.phyloq")
    command("fit g0.fasta g1.fasta -m K80", status=2)
    assert files("g0.phyloq") == before
    command("fit g0.fasta g2.fasta -m K80 --redo")
    assert sorted(files("g0.phyloq.old").values()) == sorted(before.values())
    assert not list(Path("g0.phyloq").glob("g1.*"))


def test_a_fault_in_the_command_does_not_block_its_correction(command, genes):
    before = files()
    assert command(f"fit {GENES} -m HKY+Z", status=2).err.count("+Z") == 1
    assert files() == before
    command(f"fit {GENES} -m JC -t tree.nwk", status=4)
    command(f"fit {GENES} -m JC -t tree.nwk --prune")


def test_a_job_records_the_command_that_fits_it_alone(command, genes):
    command(f"fit g0.fasta g1.fasta{OPTIONS}out")
    first = result("out/g1")
    command(" ".join(first["provenance"]["command"][1:]) + " --redo")
    assert result("out/g1")["parameters"] == first["parameters"]


def test_concatenated_alignments_are_one_fit(command):
    write_alignment("other.fasta", seed=1, num_sites=50)
    command("fit gene.fasta other.fasta --concatenate -t tree.nwk -m JC")
    assert result()["data"]["num_sites"] == 250


def test_discrete_columns_are_fitted_separately(command):
    Path("t.csv").write_text("name,diet,a/b\na,x,0\nb,x,1\nc,y,1\nd,y,0\ne,y,0\n")
    line = "fit --traits t.csv -t tree.nwk -m ER --root keep --columns "
    command(line + "diet,a/b")
    command(line + "diet --prefix diet")
    assert list(summary("t.phyloq")) == ["diet", "a_b"]
    assert result("t.phyloq/diet")["log_likelihood"] == pytest.approx(result("diet")["log_likelihood"])


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ("x/a.fa y/b.fa.gz", "a b"),
        ("p/x/a.fa p/y/a.fa b.fa", "x_a y_a b"),
        ("p/x/a.fa q/x/a.fa", "p_x_a q_x_a"),
        ("a.fa a.phy", "a_fa a_phy"),
        ("x/a.fa y/a.fa x_a.fa trees.fa", "x_a y_a x_a_2 trees_2"),
    ],
)
def test_equal_stems_are_told_apart(paths, names):
    assert distinct_names(paths.split(), ["trees"]) == names.split()


def test_three_ranks_give_the_same_trees_as_one_process(command, genes, mpi):
    command(f"fit {GENES}{OPTIONS}serial")
    with start(f"fit {GENES}{OPTIONS}ranks --mpi", MPIEXEC) as process:
        printed, logged = process.communicate(timeout=120)
    assert process.returncode == 0, logged
    assert printed.count("4 of 4") == 1 and "2 at a time" in logged
    assert Path("ranks/trees.nwk").read_text() == Path("serial/trees.nwk").read_text()


@pytest.mark.parametrize("launcher", [(), MPIEXEC], ids=["local", "mpi"])
def test_a_killed_worker_ends_the_run_with_a_message(command, genes, launcher, request):
    if launcher:
        request.getfixturevalue("mpi")
    line = "fit g0.fasta g1.fasta -m JC --method mcmc --draws 100000000 --prefix out "
    with start(line + ("--mpi" if launcher else "-T 2"), launcher) as process:
        wait_until(Path("out/g1.log").exists)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        os.kill(int(children[-1]), signal.SIGKILL)
        logged = process.communicate(timeout=120)[1]
    assert process.returncode != 0
    assert "killed" in logged.lower() and "Traceback" not in logged
