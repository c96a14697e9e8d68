import os
from pathlib import Path

import pytest

import phyloq
from phyloq.io.alignments import read_alignment
from phyloq.io.tables import read_table
from phyloq.io.trees import read_tree
from tests.commands import files

LINE = "simulate -m K80{4}+G4{0.5} --taxa 6 --sites 50 "


def test_a_replicate_is_set_by_the_seed_and_its_number(command):
    command(LINE + "--seed 1 --replicates 2 --prefix two")
    command(LINE + "--seed 1 --replicates 3 --prefix three -T 2")
    for suffix in ("fasta", "true.nwk"):
        assert Path(f"two.2.{suffix}").read_text() == Path(f"three.2.{suffix}").read_text()
        assert Path(f"two.1.{suffix}").read_text() != Path(f"two.2.{suffix}").read_text()
    assert command(LINE + "--seed 1").out == Path("two.1.fasta").read_text()
    assert command(LINE + "--seed 2").out != Path("two.1.fasta").read_text()


def test_the_true_files_give_the_same_data_again(command):
    command(LINE + "--seed 1 --prefix first")
    command("simulate -m first.true.model.yaml -t first.true.nwk --sites 50 --seed 1 --prefix a --history")
    command("simulate -m a.true.model.yaml -t a.true.nwk --sites 50 --seed 1 --prefix b")
    assert Path("a.fasta").read_text() == Path("b.fasta").read_text()
    assert set(read_tree("a.true.nex").names) == set(read_alignment("a.fasta").names)


def test_simulated_files_are_kept_unless_redone(command):
    command(LINE + "--prefix sim")
    command("fit sim.fasta -m JC --prefix sim")
    before = files()
    command(LINE + "--prefix sim")
    assert "--taxa (it was 6)" in command(LINE + "--prefix sim --taxa 7", status=2).err
    assert "gene.fasta exists" in command(LINE + "--prefix gene", status=2).err
    assert files() == before
    command(LINE + "--prefix sim --taxa 7 --redo")
    assert Path("sim.old/sim.fasta").read_bytes() == before["sim.fasta"]
    assert Path("sim.json").read_bytes() == before["sim.json"]


def test_dated_tips_get_their_dates(command):
    command(LINE + "--tree-model coalescent --sampling-span 2 --prefix dated")
    tree = read_tree("dated.true.nwk")
    offsets = read_table("dated.traits.tsv").rows(tree.names).numbers("date") - tree.depths()[:6]
    assert offsets == pytest.approx(offsets[0], abs=1e-6)


def test_a_joint_model_draws_every_kind_of_data_on_one_tree(command):
    Path("joint.yaml").write_text(
        "sequence: {model: JC}\n"
        "discrete: {column: place, model: ER, states: [NO, 007], rate: 2}\n"
        "continuous: {columns: [size], model: BM, diffusion: [[1]], root: [0]}\n"
    )
    command("simulate -m joint.yaml --taxa 30 --sites 100 --seed 1 --prefix joint")
    assert set(read_table("joint.traits.tsv").columns["place"]) == {"NO", "007"}
    data = {"tree": "joint.true.nwk", "fix_lengths": True}
    whole = phyloq.fit("joint.fasta", traits="joint.traits.tsv", model="joint.true.model.yaml", **data)
    sections = phyloq.simulate("joint.yaml", taxa=3).model
    parts = [phyloq.fit("joint.fasta", model={"sequence": sections.pop("sequence")}, **data)]
    parts += [phyloq.fit(traits="joint.traits.tsv", model=dict([item]), **data) for item in sections.items()]
    assert whole.log_likelihood == pytest.approx(sum(part.log_likelihood for part in parts))


def test_a_trait_model_prints_its_table(command):
    lines = command("simulate -m BM --columns x,y --defaults -t tree.nwk").out.splitlines()
    assert lines[0].split() == ["name", "x", "y"] and len(lines) == 6


def test_a_spec_may_come_from_a_pipe(command):
    reading, writing = os.pipe()
    os.write(writing, b"sequence: {model: JC}")
    os.close(writing)
    assert command(f"simulate -m /dev/fd/{reading} --taxa 3").out.count(">") == 3
    os.close(reading)
