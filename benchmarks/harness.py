"""What the benchmarks share: data, timed commands and tables."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

PARTS: list[str] = []
DATA = Path(os.environ.get("PHYLOQ_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
PHYLOQ = str(Path(sys.executable).with_name("phyloq"))
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1")


class Measured(NamedTuple):
    cpu: float
    """Seconds, user and system, with those of its children."""
    wall: float
    megabytes: float
    output: str

    def number(self, pattern: str) -> float:
        """The number after the last match of `pattern` in the standard output."""
        return float(re.findall(pattern + r"\s*(-?[\d.]+(?:e[-+]?\d+)?)", self.output)[-1])

    @property
    def result(self) -> dict[str, Any]:
        return json.loads(self.output)


def measure(*command: object, repeats: int = 1, environment: dict[str, str] | None = None) -> Measured:
    """The quickest of some runs of a whole process. Exit status 3, unconverged, is let through."""
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            started, variables = time.perf_counter(), os.environ | (environment or {})
            process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=variables)
            _, status, usage = os.wait4(process.pid, 0)
            wall, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
            output.seek(0)
            errors.seek(0)
            if process.returncode not in (0, 3):
                raise RuntimeError(f"{process.args} failed: {errors.read()[-2000:]}{output.read()[-2000:]}")
            runs.append(
                Measured(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024, output.read())
            )
    return min(runs)


def fit(*arguments: object, threads: int = 1, seed: int = 1, repeats: int = 1) -> Measured:
    """`phyloq fit`, which writes ours.* in the working folder and prints its result."""
    options = "--threads", threads, "--seed", seed, "--prefix", "ours", "--redo", "--print", "json"
    return measure(PHYLOQ, "fit", *arguments, *options, repeats=repeats)


def simulate(model: str, prefix: str, *options: object, seed: int = 1) -> Measured:
    return measure(PHYLOQ, "simulate", "-m", model, *options, "--seed", seed, "--prefix", prefix, "--redo")


def best_time(function: Callable[[], object], repeats: int = 20) -> float:
    """Seconds for one call, once it is compiled."""
    function()
    return min(timeit.repeat(function, number=1, repeat=repeats))


def available(*needs: str | Path) -> bool:
    """Whether these programs are on PATH and these paths exist. It says what is missing."""
    missing = [
        need for need in needs if not (need.exists() if isinstance(need, Path) else shutil.which(need))
    ]
    if missing:
        print(f"Skipped for lack of {', '.join(map(str, missing))}.", flush=True)
    return not missing


def part(*needs: str | Path) -> Callable[[Callable[[], None]], Callable[[], None]]:
    """Make a function a benchmark, which runs in a temporary folder on one thread if it has its needs."""

    def register(function: Callable[[], None]) -> Callable[[], None]:
        PARTS.append(f"{function.__module__.removeprefix('benchmarks.')}.{function.__name__}")

        def run() -> None:
            os.environ.update(ONE_THREAD)
            if available(*needs):
                with tempfile.TemporaryDirectory() as folder, chdir(folder), threadpool_limits(1):
                    function()

        return run

    return register


def write_spec(spec: dict[str, Any], name: str = "spec.yaml") -> str:
    Path(name).write_text(json.dumps(spec))
    return name


def header(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    """One line of a Markdown table. Numbers keep three significant digits."""
    texts = (f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)
