"""The cores and memory that this job was given, which on a cluster are fewer than the machine's."""

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
SCHEDULER_VARIABLES = ("SLURM_CPUS_PER_TASK", "NCPUS", "PBS_NUM_PPN", "NSLOTS", "LSB_DJOB_NUMPROC")
CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def allotted_threads(mpi: bool = False) -> int:
    """The least that the affinity mask, the control group, the scheduler and OMP_NUM_THREADS allow.

    MPI ranks share a node's mask and control group, so each takes one core unless it was promised more.
    """
    promised = _numbers("OMP_NUM_THREADS", *SCHEDULER_VARIABLES[: 1 if mpi else None])
    if not promised:
        promised = [1] if mpi else _numbers("SLURM_CPUS_ON_NODE")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [
        int(words[0]) / int(words[1])
        for folder in _control_groups("cpu")
        for words in (_words(folder, "cpu.max"), _words(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"))
        if len(words) == 2 and words[0].isdigit()
    ]
    return max(1, math.ceil(min([cores, *promised, *quotas])))


def allotted_memory() -> int:
    """In bytes."""
    limits = [
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    limits += [megabytes << 20 for megabytes in _numbers("SLURM_MEM_PER_NODE")]
    for folder in _control_groups("memory"):
        limits += [
            int(word) for word in _words(folder, "memory.max", "memory.limit_in_bytes") if word.isdigit()
        ]
    return min(limit for limit in limits if limit > 0)


def _numbers(*variables: str) -> list[int]:
    texts = [os.environ.get(name, "") for name in variables]
    return [int(text) for text in texts if text.isdecimal() and int(text) > 0]


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, in either version of the interface."""
    for line in _words(MEMBERSHIP.parent, MEMBERSHIP.name):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (CGROUPS / controllers / folder for folder in (own, *own.parents))


def _words(folder: Path, *names: str) -> list[str]:
    words = []
    for name in names:
        try:
            words += (folder / name).read_text().split()
        except OSError:
            continue
    return words
