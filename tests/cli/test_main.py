import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import FIT, files, result, start, write_alignment


def imported_by(line):
    script = f"import sys, phyloq.cli.main as m; m.execute({line.split()}); print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split())


def test_help_imports_nothing_heavy():
    assert imported_by("fit --help") & {"click", "numpy", "numba", "scipy", "msgspec"} == {"click"}


@pytest.mark.parametrize("line", [FIT + " --outgroup z", FIT + " --check"])
def test_checking_inputs_imports_no_compiler(command, line):
    assert imported_by(line) & {"numpy", "numba", "scipy"} == {"numpy"}


def test_a_fit_writes_its_files_and_a_summary_that_fits_the_screen(command):
    printed = command(FIT + "+G4 --seed 5")
    document = result()
    assert {path.name for path in Path().glob("gene.phyloq.*")} == {
        f"gene.phyloq.{suffix}" for suffix in ("json", "nwk", "model.yaml", "log")
    }
    assert document["num_parameters"] == 7 + 1 + 3 + 1
    assert document["aic"] == pytest.approx(24 - 2 * document["log_likelihood"])
    assert document["provenance"]["seed"] == 5
    assert set(document["provenance"]["inputs"]) == {"alignment", "tree"}
    assert f"{document['log_likelihood']:.4f}" in printed.out
    assert max(map(len, printed.out.splitlines())) <= 80
    assert "HKY+FO+G4" in printed.err
    assert "HKY+FO+G4" in Path("gene.phyloq.log").read_text()


def test_the_written_model_and_tree_reproduce_the_likelihood(command):
    command(FIT + "+I+G4 --prefix out/first")
    printed = command(
        "fit gene.fasta -t out/first.nwk --fix-lengths -m out/first.model.yaml --print json --quiet"
    )
    again = json.loads(printed.out)
    assert again["log_likelihood"] == pytest.approx(result("out/first")["log_likelihood"], abs=1e-8)
    assert again["num_parameters"] == 0
    assert printed.err == ""
    command("fit gene.fasta -t out/first.nwk -m out/first.model.yaml --free --prefix free")
    assert result("free")["num_parameters"] == result("out/first")["num_parameters"]
    assert command("simulate -t out/first.nwk -m out/first.model.yaml --sites 7").out.count(">") == 5


def test_the_recorded_command_replays(command):
    command(FIT)
    first = result()
    command(" ".join(first["provenance"]["command"][1:]) + f" --seed {first['provenance']['seed']} --redo")
    assert result()["parameters"] == first["parameters"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit", "nothing to fit"),
        ("fit absent.fasta", "absent.fasta"),
        ("fit gene.fasta --bogus", "--bogus"),
        ("fit gene.fasta -T 0", "--threads must be a whole number of at least 1"),
        ("fit gene.fasta --fix-lengths", "needs a tree"),
        ("fit - -t -", "Only one input"),
        ("fit gene.fasta -m OU", "is for traits"),
        ("fit gene.fasta -m GRT", "GTR"),
        ("fit gene.fasta -m tree.nwk", ".yaml"),
        ("fit --traits traits.tsv -m BM", "cannot be inferred"),
        ("fit --traits traits.tsv -t tree.nwk -m BM", "--columns"),
        ("fit --traits traits.tsv -t tree.nwk -m BM --columns sise", "Did you mean size"),
        (FIT + " --traits traits.tsv", "does not use traits.tsv"),
        (FIT + " --fast", "Add --search"),
        (FIT + " --draws 10", "is for MCMC"),
        (FIT + " --method mcmc -B 10", "is for ML"),
        (FIT + " --method mcmc --max-time 10", "unit"),
        (FIT + " --outgroup y,z", "no such tip"),
        (FIT + " --prefix tree", "tree.nwk is an input"),
        (FIT + " --prefix tree --redo", "tree.nwk is an input"),
        (FIT + " --prefix gene.fasta/x", "Cannot write"),
        ("fit gene.fasta -t two.nwk -m JC", "2 trees"),
        ("fit gene.fasta -t tree.nwk -m UNREST", "looks unrooted"),
        ("simulate -m JC", "--taxa"),
        ("simulate -m HKY --taxa 4", "--defaults"),
        ("simulate -m JC --taxa 4 --replicates 2", "--prefix"),
        ("simulate -m JC --taxa 4000000000000", "memory"),
    ],
)
def test_bad_usage_gets_one_message_and_leaves_nothing(command, line, words):
    Path("traits.tsv").write_text("name\tsize\tmass\n" + "".join(f"{tip}\t1\t2\n" for tip in "abcde"))
    Path("two.nwk").write_text(Path("tree.nwk").read_text() * 2)
    before = files()
    printed = command(line, status=2)
    assert words in printed.err.partition("Error: ")[2]
    assert printed.out == ""
    assert files() == before


def test_check_estimates_memory_and_writes_nothing(command):
    write_alignment("long.fasta", num_sites=100_000)
    before = files()
    small, large = (
        json.loads(command(f"fit {name}.fasta -t tree.nwk -m GTR+G4 --check --print json").out)
        for name in ("gene", "long")
    )
    assert small["memory_bytes"] + 5 * 100_000 < large["memory_bytes"]
    assert "absent would fail" in command("fit gene.fasta absent.fasta --check", status=4).out
    assert files() == before


def test_a_job_too_large_for_memory_is_refused_with_its_estimate(command, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "50")
    assert "of memory, and the job has 50 MB" in command(FIT, status=2).err


def test_pipes_work_both_ways_and_write_no_file(command):
    before = files()
    source = start("simulate -m JC -t tree.nwk --sites 100")
    sink = start("fit - -t tree.nwk -m JC --print tree", stdin=source.stdout)
    printed, logged = sink.communicate()
    source.communicate()
    assert (source.returncode, sink.returncode) == (0, 0)
    assert printed.startswith("((a:") and printed.endswith(";\n")
    assert "\r" not in logged
    assert files() == before


def test_a_closed_pipe_ends_quietly(command):
    with start("simulate -m JC --taxa 200 --sites 5000 --quiet") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_bash_completes_commands_options_and_choices(command):
    script = command("completion bash").out
    for words, expected in (("si", "simulate"), ("fit --anc", "--ancestral"), ("fit --root m", "midpoint")):
        ask = f"COMP_WORDS=(phyloq {words}); COMP_CWORD={len(words.split())}; _phyloq_completion phyloq"
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        shell = ["bash", "-c", f"{script}\n{ask}; echo $COMPREPLY"]
        assert (
            subprocess.run(shell, env=environment, capture_output=True, text=True).stdout == expected + "\n"
        )
