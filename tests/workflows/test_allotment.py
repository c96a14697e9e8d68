import os

import pytest

from phyloq.workflows import allotment


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sixteen cores, with the control-group files and the variables that a test gives."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(allotment, "CGROUPS", tmp_path)
    monkeypatch.setattr(allotment, "MEMBERSHIP", tmp_path / "self")

    def configure(variables=(), files=()):
        monkeypatch.setattr(os, "environ", dict(variables))
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return configure


VERSION_1 = {
    "self": "5:memory:/job\n4:cpu,cpuacct:/job\n",
    "cpu,cpuacct/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "cpu,cpuacct/job/cpu.cfs_quota_us": "300000",
    "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
    "memory/job/memory.limit_in_bytes": "1000000",
}
VERSION_2 = {
    "self": "0::/job/step\n",
    "job/cpu.max": "250000 100000",
    "job/step/cpu.max": "max 100000",
    "job/memory.max": "1000000",
    "job/step/memory.max": "max",
}


@pytest.mark.parametrize(
    ("variables", "alone", "as_rank"),
    [
        ({}, 16, 1),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "8"}, 4, 4),
        ({"SLURM_CPUS_ON_NODE": "8"}, 8, 1),
        ({"NSLOTS": "64"}, 16, 1),
        ({"NCPUS": "6", "OMP_NUM_THREADS": "many"}, 6, 1),
        ({"NCPUS": "6", "OMP_NUM_THREADS": "2"}, 2, 2),
    ],
)
def test_threads_follow_the_scheduler(machine, variables, alone, as_rank):
    machine(variables)
    assert (allotment.allotted_threads(), allotment.allotted_threads(mpi=True)) == (alone, as_rank)


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_a_control_group_limits_threads_and_memory(machine, files):
    machine(files=files)
    assert (allotment.allotted_threads(), allotment.allotted_memory()) == (3, 1_000_000)
