"""Untidy and awkward inputs, from the command line to the result files."""

import json
import math
import random
import re
from pathlib import Path

import pytest

from phyloq.cli.main import execute
from phyloq.core.editing import reorder_tips
from phyloq.core.rooting import reroot
from phyloq.io.newick import format_newick, parse_newick, quote
from phyloq.io.tables import read_table
from phyloq.io.trees import read_tree
from tests.io.examples import COMMANDS, FILES, ROWS, files_of
from tests.trees import random_tree


@pytest.fixture
def fit(tmp_path, monkeypatch, capsys):
    """Run a command on the examples, with some replaced. Return the result, or the message of a refusal."""
    monkeypatch.chdir(tmp_path)

    def run(command, changed=(), status=0):
        for name, content in (FILES | dict(changed)).items():
            Path(name).write_bytes(content.encode())
        found = execute(["fit", *command.split(), "-T", "1", "--seed", "1", "--prefix", "p", "--redo"])
        message = capsys.readouterr().err
        assert found == status, message
        return message if status else json.loads(Path("p.json").read_text())

    return run


def as_windows(name, text):
    return "\ufeff" + text.replace("\n", "\r\n") + "\r\n"


def as_german_excel(name, text):
    if not name.endswith(".csv"):
        return text
    text = re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\3.\2.\1", text.replace(",", ";").replace(".", ","))
    return as_windows(name, "Field season 3;;\n;;\n" + text.replace("\n", ";\n") + ";;\n")


def as_r(name, text):
    if not name.endswith(".csv"):
        return text
    header, *rows = (line.split(",") for line in text.splitlines())
    rows = [
        [cell if re.fullmatch(r"[\d.]+", cell) else f'"{cell}"' if cell else "NA" for cell in row]
        for row in rows
    ]
    return "".join(" ".join(row) + "\n" for row in [[f'"{cell}"' for cell in header[1:]], *rows])


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_files_saved_again_give_the_same_result(fit, command):
    clean = fit(command)
    for save in (as_windows, as_german_excel, as_r):
        again = fit(command, {name: save(name, FILES[name]) for name in files_of(command)})
        assert (again["log_likelihood"], again["parameters"]) == (
            clean["log_likelihood"],
            clean["parameters"],
        )


def shuffled(items, rng):
    return rng.sample(items, len(items))


@pytest.mark.parametrize("kind", ["FASTA", "discrete", "continuous", "regimes"])
@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_tips_and_rows_does_not_matter(fit, kind, seed):
    rng, tree = random.Random(seed), parse_newick(FILES["t.nwk"])
    turned = format_newick(reorder_tips(tree, shuffled(tree.names, rng)))
    changed = {"t.nwk": turned, "t.nex": turned}
    changed["a.fasta"] = "".join(f">{name}\n{ROWS[name]}\n" for name in shuffled(list(ROWS), rng))
    for name in ("traits.csv", "distance.csv", "people.csv"):
        header, *rows = FILES[name].splitlines(keepends=True)
        changed[name] = header + "".join(shuffled(rows, rng))
    command = COMMANDS[kind] + " --fix-lengths"
    assert fit(command, changed)["log_likelihood"] == pytest.approx(fit(command)["log_likelihood"], abs=1e-6)


@pytest.mark.parametrize(
    "command",
    [
        "a.fasta -t t.nwk -m GTR{1,3,1,2,4}+F+I{0.1}+G{0.5} --fix-lengths",
        "--traits traits.csv --columns place -t t.nwk -m ER",
    ],
)
def test_the_root_does_not_matter_to_a_reversible_model(fit, command):
    tree, expected = parse_newick(FILES["t.nwk"]), fit(command)["log_likelihood"]
    for node in range(tree.root):
        moved = format_newick(reroot(tree, node, random.Random(node).random() * tree.lengths[node]))
        assert fit(command, {"t.nwk": moved})["log_likelihood"] == pytest.approx(expected, abs=1e-7)


def test_names_and_states_stay_text_in_every_output(fit):
    names = ["Cote d'Ivoire/7|2014", "007", "1e5", "São_Paulo", "a", "A"]
    states = ["NO", "0", "1e-3", "NO", "0", "1e-3"]
    changed = {
        "t.nwk": "((({}:1,{}:1):1,{}:2):1,({}:2,({}:1,{}:1):1):1);".format(*map(quote, names)),
        "a.fasta": "".join(f">{name}\n{row}\n" for name, row in zip(names, ROWS.values(), strict=True)),
        "traits.csv": "name,NO\n"
        + "".join(f"{name},{state}\n" for name, state in zip(names, states, strict=True)),
        "s.yaml": "sequence: {model: JC}\ndiscrete: {column: NO, model: ER, states: [NO, 0, 1e-3], rate: "
        "1e-3}\n",
    }
    result = fit("a.fasta --traits traits.csv -t t.nwk -m s.yaml --ancestral", changed)
    assert read_tree("p.nwk").names == read_tree("p.nex").names == tuple(names)
    assert result["discrete"]["states"] == list(read_table("p.discrete.states.tsv").names) == states[:3]
    assert result["parameters"]["discrete.rate"]["estimate"] == 0.001
    changed |= {
        "s.yaml": Path("p.model.yaml").read_text(),
        "t.nwk": Path("p.nwk").read_text(encoding="utf-8"),
    }
    again = fit("a.fasta --traits traits.csv -t t.nwk -m s.yaml --fix-lengths", changed)
    assert again["log_likelihood"] == pytest.approx(result["log_likelihood"], abs=1e-9)


DEGENERATE = {
    "an all-gap sequence and column": ["ACGT-A", "------", "ACGA-A", "TCGA-C", "TCGT-C"],
    "identical sequences": ["ACGTA", "ACGTA", "ACGTA", "TCGAC", "TCGAC"],
    "two taxa": ["ACGTAC", "ACGTTC"],
    "three taxa": ["ACGTAC", "ACGTTC", "AGGTTC"],
    "a state that never occurs": ["ACCAGA", "ACCAGG", "CCCAGG", "CACAGG"],
    "no variable site": ["ACGT"] * 4,
    "one site": list("AACC"),
}


@pytest.mark.parametrize("rows", DEGENERATE.values(), ids=DEGENERATE)
@pytest.mark.parametrize("options", ["-t t.nwk -m GTR+F+G4", "-m HKY", ""])
def test_degenerate_alignments_work_and_keep_every_tip(fit, rows, options):
    tree = random_tree(len(rows))
    fasta = "".join(f">{name}\n{row}\n" for name, row in zip(tree.names, rows, strict=True))
    result = fit(f"a.fasta {options}", {"a.fasta": fasta, "t.nwk": format_newick(tree)})
    assert -100 < result["log_likelihood"] <= 0
    assert sorted(read_tree("p.nwk").names) == sorted(tree.names)


def test_zero_lengths_are_exact(fit):
    changed = {"a.fasta": ">a\nAC\n>b\nAC\n>c\nAC\n", "t.nwk": "((a:0,b:0):0,c:0);"}
    result = fit("a.fasta -t t.nwk -m JC --fix-lengths", changed)
    assert result["log_likelihood"] == pytest.approx(2 * math.log(0.25), abs=1e-12)


@pytest.mark.parametrize(
    "command",
    [
        "a.fasta -m JC --fix-lengths",
        "--traits traits.csv --columns place -m ER",
        "--traits traits.csv --columns mass -m BM",
    ],
)
def test_zero_lengths_that_make_the_data_impossible_are_named(fit, command):
    tree = "(((ant:0.1,bee:0.2):0.15,cod:0.4):0.1,(fox:0.3,(eel:0,dog:0):0.2):0.2);"
    message = fit(f"{command} -t t.nwk", {"t.nwk": tree}, status=2)
    assert "eel" in message and "dog" in message


def test_missing_or_negative_lengths_do_only_as_a_start(fit):
    expected = fit("a.fasta -t t.nwk -m JC")["log_likelihood"]
    for tree, fault in (
        (re.sub(r":[\d.]+", "", FILES["t.nwk"]), "no length"),
        (FILES["t.nwk"].replace("ant:", "ant:-"), "negative"),
    ):
        assert fit("a.fasta -t t.nwk -m JC", {"t.nwk": tree})["log_likelihood"] == pytest.approx(
            expected, abs=1e-3
        )
        assert fault in fit("a.fasta -t t.nwk -m JC --fix-lengths", {"t.nwk": tree}, status=2)


def test_several_trees_are_refused(fit):
    assert "2 trees" in fit("a.fasta -t t.nwk -m JC", {"t.nwk": FILES["t.nwk"] * 2}, status=2)


def test_support_stays_with_its_split_on_rerooting(fit):
    fit("a.fasta -t t.nwk -m JC --fix-lengths --outgroup fox")
    assert re.sub(r":[\d.]+", "", Path("p.nwk").read_text()) == "(((((ant,bee)95,cod),dog)70/80,eel),fox);\n"


@pytest.mark.parametrize("num_tips", [3000, pytest.param(100_000, marks=pytest.mark.validate)])
def test_a_ladder_is_read_fitted_and_written(fit, num_tips):
    tree = random_tree(num_tips, ladder=True)
    table = "name,x\n" + "".join(f"{name},{'AB'[tip // 50 % 2]}\n" for tip, name in enumerate(tree.names))
    result = fit(
        "--traits traits.csv -t t.nwk -m ER --ancestral", {"traits.csv": table, "t.nwk": format_newick(tree)}
    )
    assert num_tips * math.log(0.5) < result["log_likelihood"] < 0
    assert read_tree("p.nex").names == tree.names
