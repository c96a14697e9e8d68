"""Small inputs, and the command run in this process or in one of its own."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from phyloq.cli.main import execute

COMMAND = [sys.executable, "-m", "phyloq"]
TREE = "((a:0.1,b:0.2):0.05,(c:0.1,d:0.15):0.1,e:0.3);\n"
FIT = "fit gene.fasta -t tree.nwk -m HKY"


def write_alignment(path, seed=0, names="abcde", num_sites=200):
    rng = np.random.default_rng(seed)
    sequence, text = rng.choice(list("ACGT"), num_sites), ""
    for name in names:
        sequence = np.where(rng.random(num_sites) < 0.2, rng.choice(list("ACGT"), num_sites), sequence)
        text += f">{name}\n{''.join(sequence)}\n"
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that has gene.fasta and tree.nwk, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    write_alignment("gene.fasta")
    Path("tree.nwk").write_text(TREE)

    def run(line, status=0):
        actual = execute(line.split())
        printed = capsys.readouterr()
        assert actual == status, printed.err
        return printed

    return run


class Process(subprocess.Popen):
    """It is killed if its test fails, which would otherwise wait for it."""

    def __exit__(self, failure, *details):
        if failure:
            self.kill()
        super().__exit__(failure, *details)


def _accept_interrupts():
    """A shell's background jobs inherit an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(line, launcher=(), **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return Process(
        [*launcher, *COMMAND, *line.split()], **{"preexec_fn": _accept_interrupts} | pipes | options
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def result(prefix="gene.phyloq"):
    return json.loads(Path(f"{prefix}.json").read_text())


def files(folder="."):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
