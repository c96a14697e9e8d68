import gzip
import signal
from pathlib import Path

import pytest

from phyloq.io.trees import read_tree
from phyloq.workflows import stopping
from phyloq.workflows.outputs import Outputs
from tests.commands import FIT, files, result, start, wait_until, write_alignment

MCMC = FIT + " --method mcmc --chains 2"


def test_the_same_command_prints_the_finished_run_and_touches_nothing(command):
    first = command(FIT)
    before = files()
    assert command(FIT + " -T 2").out == first.out
    assert command(FIT + " --print tree").out == Path("gene.phyloq.nwk").read_text()
    assert files() == before


def test_inputs_are_compared_by_content(command):
    Path("model.yaml").write_text("sequence: {model: HKY}")
    command("fit gene.fasta -t tree.nwk -m model.yaml")
    Path("moved.fa.gz").write_bytes(gzip.compress(Path("gene.fasta").read_bytes()))
    Path("model.yaml").write_text("# A comment\nsequence:\n  model: HKY\n")
    assert "has finished" in command("fit moved.fa.gz -t tree.nwk -m model.yaml --prefix gene.phyloq").err
    write_alignment("gene.fasta", seed=1)
    assert "the alignment file" in command(FIT, status=2).err


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("+G4", "the model's sequence"),
        (" --seed 2", "--seed (it was 1)"),
        (" --fix-lengths", "--fix-lengths"),
    ],
)
def test_a_change_is_refused_and_named(command, change, name):
    command(FIT + " --seed 1")
    before = files()
    assert name in command(FIT + change, status=2).err
    assert files() == before


def test_more_outputs_continue_the_run_and_fewer_lose_none(command):
    command(FIT)
    first = result()
    command(FIT + " --ancestral")
    assert set(result()["files"]) > set(first["files"])
    assert result()["provenance"]["seed"] == first["provenance"]["seed"]
    before = files()
    command(FIT)
    assert files() == before


def test_support_survives_a_later_request_for_something_else(command):
    command(FIT + " --alrt 100")
    supported = read_tree("gene.phyloq.nwk").labels
    command(FIT + " --ancestral")
    assert any(supported) and read_tree("gene.phyloq.nwk").labels == supported


def test_a_deleted_output_is_written_again(command):
    command(FIT)
    tree = Path("gene.phyloq.nwk").read_text()
    Path("gene.phyloq.nwk").unlink()
    assert command(FIT + " --print tree").out == tree


def test_deleting_the_result_lets_a_pipeline_run_it_afresh(command):
    command(FIT)
    model = Path("gene.phyloq.model.yaml").read_text()
    Path("gene.phyloq.json").unlink()
    write_alignment("gene.fasta", seed=1)
    command(FIT)
    assert Path("gene.phyloq.old/gene.phyloq.model.yaml").read_text() == model


def test_other_spellings_of_a_model_string_are_the_same_run(command):
    command(FIT + "+G{0.5}")
    assert "has finished" in command("fit gene.fasta -t tree.nwk -m hky85+g4{.50}+FO").err
    assert "the model's sequence" in command(FIT + "+G{0.6}", status=2).err


def test_other_spellings_of_a_spec_are_the_same_run(command):
    Path("model.yaml").write_text("sequence: {model: HKY+G4, gamma_shape: 0.5}\nmethod: ml")
    command("fit gene.fasta -t tree.nwk -m model.yaml")
    Path("model.yaml").write_text("method: ML\ntree:\nsequence: {gamma_shape: 5e-1, model: HKY+G4, states: }")
    assert "has finished" in command("fit gene.fasta -t tree.nwk -m model.yaml").err
    Path("model.yaml").write_text("sequence: {model: HKY+G4, gamma_shape: 0.6}\nmethod: ml")
    assert "the model's sequence" in command("fit gene.fasta -t tree.nwk -m model.yaml", status=2).err


@pytest.mark.parametrize(
    ("line", "change", "prefix"),
    [
        (FIT, " --ancestral", "gene.phyloq"),
        (FIT, " --redo", "gene.phyloq"),
        ("simulate -m JC --taxa 4 --prefix s", " --redo", "s.true"),
        ("simulate -m JC --taxa 4 --prefix s --replicates 2", " --redo", "s.2"),
    ],
)
def test_a_report_does_not_outlast_its_results(command, line, change, prefix):
    command(line)
    command(f"report {prefix}")
    command(line)
    assert Path(f"{prefix}.html").exists()
    command(line + change)
    assert [path.parent.suffix for path in Path().rglob(f"{prefix}.html")] == [".old"]


def test_redo_keeps_every_old_file_and_leaves_others_alone(command):
    Path("gene.phyloq.notes.txt").write_text("mine")
    command(FIT + " --ancestral")
    first, suffixes = Path("gene.phyloq.json").read_bytes(), result()["files"]
    command(FIT + "+I --redo")
    assert {path.name for path in Path("gene.phyloq.old").iterdir()} == {f"gene.phyloq.{s}" for s in suffixes}
    second = Path("gene.phyloq.json").read_bytes()
    command(FIT + "+G4 --redo")
    assert {first, second} <= set(files("gene.phyloq.old").values())
    assert Path("gene.phyloq.notes.txt").read_text() == "mine"
    assert not Path("gene.phyloq.nex").exists()


@pytest.mark.parametrize("name", ["mine.nwk", "mine.json"])
def test_a_file_from_elsewhere_is_not_overwritten(command, name):
    Path(name).write_text("[1]")
    assert f"{name} exists" in command(FIT + " --prefix mine", status=2).err
    command(FIT + " --prefix mine --redo")
    assert Path("mine.old", name).read_text() == "[1]"


def test_a_run_that_was_refused_late_does_not_block_its_correction(command):
    command("simulate -m HKY --taxa 4 --prefix sim", status=2)
    assert not list(Path().glob("sim.*"))
    command("simulate -m HKY --taxa 4 --prefix sim --defaults")


def test_two_runs_cannot_share_a_prefix(command, monkeypatch):
    monkeypatch.setattr("phyloq.workflows.outputs.SECONDS_FOR_LOCK", 0)
    with Outputs(Path("gene.phyloq")).locked():
        assert "Another run" in command(FIT + " --redo", status=2).err
    command(FIT)


def test_an_unconverged_run_is_written_and_can_be_extended(command):
    command(MCMC + " --draws 20", status=3)
    assert not result()["converged"]
    command(MCMC + " --draws 30 --allow-unconverged")
    assert result()["mcmc"]["draws"] == 30


def test_a_signal_inside_a_finaliser_is_raised_later_without_noise(monkeypatch):
    class Garbage:
        def __del__(self):
            stopping.receive(signal.SIGTERM)

    shown = []
    monkeypatch.setattr("sys.unraisablehook", shown.append)
    with stopping.handling_signals(), pytest.raises(stopping.Interrupted):
        Garbage()
        stopping.check()
    assert not shown


def test_a_signal_that_a_library_wraps_is_still_an_interruption(command, monkeypatch):
    def kernel(*_, **__):
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt as error:
            raise SystemError("returned a result with an exception set") from error

    monkeypatch.setattr("phyloq.inference.maximum.maximise", kernel)
    assert "bug" not in command(FIT, status=143).err
    assert "bug" not in command(FIT + " --prefix out/", status=143).err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes_with_its_seed(command, number):
    command(MCMC + " --draws 5 --prefix warm", status=3)
    with start(MCMC + " --draws 10000000 -T 2") as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        wait_until(lambda: len(children.read_text().split()) == 2)
        process.send_signal(number)
        logged = process.communicate(timeout=60)[1]  # The pipe closes only once the workers have gone too.
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in logged
    assert not Path("gene.phyloq.json").exists()
    assert "differs in" in command(FIT, status=2).err
    command(MCMC + " --draws 20", status=3)
    assert f"seed {result()['provenance']['seed']}," in logged
