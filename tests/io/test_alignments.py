import io

import numpy as np
import pytest
from Bio import AlignIO

from phyloq.core.alignment import DNA, PROTEIN, Alignment
from phyloq.core.errors import InputError
from phyloq.io.alignments import concatenate, read_alignment
from phyloq.io.fasta import fasta_pieces

CLEAN = [("one", b"ACGTACGTACGT"), ("two", b"ACGTAC-TACRT"), ("three", b"TCGTACGTAC-A")]
FASTA = ">one\nACGTACGTACGT\n>two\nACGTAC-TACRT\n>three\nTCGTACGTAC-A\n"
NEXUS = "#NEXUS\nbegin data;\ndimensions ntax=3 nchar=12;\nformat datatype=dna {};\nmatrix\n{}\n;\nend;\n"
ROWS = "one ACGTACGTACGT\ntwo ACGTAC-TACRT\nthree TCGTACGTAC-A\n"
BLOCKS = "one ACG TAC\ntwo ACG TAC\nthree TCG TAC\n\none GTACGT\ntwo -TACRT\nthree GTAC-A\n"
SAME = {
    "lower case": FASTA.lower(),
    "wrapped": FASTA.replace("TAC", "TAC\n"),
    "CRLF and a byte-order mark": "\ufeff" + FASTA.replace("\n", "\r\n"),
    "CR": FASTA.replace("\n", "\r"),
    "blank lines and spaces": "\n" + FASTA.replace("\n", " \n\n").replace("CG", "C G"),
    "descriptions": FASTA.replace("one", " one a>b é").rstrip(),
    "files joined without a newline": FASTA.replace("\n>", ">"),
    "RNA": FASTA.replace("T", "U"),
    **{f"missing as {mark}": FASTA.replace("-", mark) for mark in "NX?*~."},
    "relaxed PHYLIP": " 3 12\n" + ROWS,
    "relaxed PHYLIP with CRLF": ("3 12\n\n" + ROWS).replace("\n", " \r\n").rstrip(),
    "wide spaces": FASTA.replace("CG", "C\xa0G"),
    "strict PHYLIP": "3 12\none       ACGTACGTAC GT\ntwo       ACGTAC-TAC RT\nthree     TCGTACGTAC -A\n",
    "interleaved": "3 12\none ACGTAC\ntwo ACGTAC\nthree TCGTAC\n\nGTACGT\n-TACRT\nGTAC-A\n",
    "interleaved with names": "3 12 I\n" + BLOCKS,
    "sequential": "3 12\none ACGTAC\nGTACGT\ntwo ACGTAC\n-TACRT\nthree TCGTAC\nGTAC-A\n",
    "PAML with notes": "3 12\n" + ROWS.replace(" ", "\n") + "\nThese data are made up.\n",
    "PAML with gene lengths": "3 12 G\nG 2 6 6\n" + ROWS,
    "PAML with gene marks": "3 12 G\nG 3\n123123\n123123\n" + ROWS,
    "PAML with rulers": "3 12 I\none\ntwo\nthree\n1\nACGTAC\nACGTAC\nTCGTAC\n7\nGTACGT\n-TACRT\nGTAC-A\n",
    "NEXUS": NEXUS.format("", ROWS),
    "NEXUS on one line": NEXUS.format("", ROWS).replace("\n", " ").replace("=", " = "),
    "NEXUS wrapped": NEXUS.format("interleave=no", ROWS.replace("TAC", "TAC\n").replace(" ", "\n")),
    "NEXUS interleaved": NEXUS.format("INTERLEAVE", BLOCKS).replace("\n", "\r\n"),
    "NEXUS comments": NEXUS.format("[it's; [nested]]", ROWS.replace("two ", "'two' [2;\n] ")),
    "NEXUS match": NEXUS.format(
        "matchchar=. gap=#", "one ACGTACGTACGT\ntwo ......#...R.\nthree T.........?A"
    ),
    "NEXUS sets": NEXUS.format("", ROWS.replace("R", "{A G}").replace("-A", "(ACGT)A")),
    "NEXUS equate": NEXUS.format('equate="Z={AG}"', ROWS.replace("R", "Z")),
    "NEXUS taxa block": "#nexus\nBEGIN TAXA; DIMENSIONS NTAX=3; TAXLABELS one two three; END;\nBEGIN "
    "CHARACTERS;DIMENSIONS NCHAR=12; FORMAT DATATYPE=Nucleotide NOLABELS; "
    "MATRIX\nACGTACGTACGT\nACGTAC-TACRT\nTCGTACGTAC-A;END;",
}


@pytest.mark.parametrize("kind", SAME)
def test_ordinary_files_give_the_clean_result(save, kind):
    assert list(read_alignment(save(SAME[kind])).sequences()) == CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FASTA.replace("RT", "R"), "'two' ends at column 11, but 'one' has 12"),
        (FASTA.replace("ACGT\n", "\n"), "'one' ends at column 8"),
        (FASTA.replace("R", "!"), "sequence 'two', column 11: '!' is not a DNA"),
        (FASTA.replace("R", "E"), "sequence 'two', column 11: 'E' is not a DNA"),
        (FASTA.replace("C-T", "C–T"), "sequence 'two', column 7: '–'"),
        (FASTA.replace("three", "one"), "more than one sequence is named 'one'"),
        (FASTA.replace("two", ""), "sequence 2 has no name"),
        (">a\nACGT\n", "only one sequence"),
        (">a\n>b\n", "no sequence data"),
        (">a\nACGTACGT\n>b\n..A.....\n>c\n.......C\n", "the same as in 'a'"),
        (">a\n0101\n>b\n01x1\n", "column 3: 'x' is not a binary"),
        ("3 12\n" + ROWS.replace("RT", "R"), "'two' ends at column 11, but the header gives 12"),
        ("4 12\n" + ROWS, "4 sequences"),
        ("2 12\n" + ROWS, "goes on after the 2 sequences"),
        (("3 12\n" + ROWS) * 2, "goes on after"),
        ("3 6\n" + BLOCKS, "goes on after"),
        (NEXUS.format("", ROWS.replace("RT", "R")), "'two' ends at column 11"),
        (NEXUS.format("", ROWS.replace("three", "one")), "named 'one'"),
        (NEXUS.format("", ROWS + "four ACGTACGTACGT"), "ntax is 3, but 4"),
        (NEXUS.format("transpose", ROWS), "transposed"),
        (NEXUS.format("[", ROWS), "line 4.*never closed"),
        ("(a,b);", "not a FASTA, PHYLIP or NEXUS"),
    ],
)
def test_faults_are_located(save, content, message):
    with pytest.raises(InputError, match="input.*" + message):
        read_alignment(save(content))


def allowed(alignment, row):
    states = np.array(list(alignment.alphabet.states))
    return ["".join(states[profile > 0]) for profile in alignment.alphabet.profiles[alignment.codes[row]]]


def test_ambiguity_codes_are_sets_of_states(save):
    dna = read_alignment(save(">a\nRYSWKMBDHV\n>b\nACGTACGTAC\n"))
    assert " ".join(allowed(dna, 0)) == "AG CT CG AT GT AC CGT AGT ACT ACG"
    protein = read_alignment(save(">a\nBZJUO*X\n>b\nMEFLPQN\n"))
    assert allowed(protein, 0) == ["ND", "QE", "IL"] + [PROTEIN.states] * 4


def test_a_named_model_decides_the_alphabet(save):
    assert allowed(read_alignment(save(">a\nAN\n>b\nAC\n"), PROTEIN), 0) == ["A", "N"]
    with pytest.raises(InputError, match=r"'a', column 3: 'E'.*protein model"):
        read_alignment(save(">a\nMKEL\n>b\nMKEL\n"), DNA)


@pytest.mark.parametrize(
    ("row", "states"),
    [
        ("0110-", "01"),
        ("11?1", "01"),
        ("1212", "12"),
        ("0130", "0123"),
        ("0123456789AB", "0123456789AB"),
        ("--N", "ACGT"),
    ],
)
def test_the_guessed_alphabet(save, row, states):
    assert read_alignment(save(f">a\n{row}\n>b\n{row}\n")).alphabet.states == states


def test_polymorphic_morphology(save):
    text = '#NEXUS begin data; dimensions ntax=2 nchar=3; format symbols="0 1 2 3";'
    text += "matrix 'a''s b' 0{12}(0,1) c 21?;end;"
    alignment = read_alignment(save(text))
    assert alignment.names == ("a's b", "c")
    assert [allowed(alignment, 0), allowed(alignment, 1)] == [["0", "12", "01"], ["2", "1", "012"]]


def test_phylip_names_may_hold_spaces_or_touch_the_sequence(save):
    assert read_alignment(save("2 4\nH. sapiensACGT\nP. trog   ACGA\n")).names == ("H. sapiens", "P. trog")
    assert read_alignment(save("2 4\nHomo sapiens  ACGT\nPan\tACGA\n")).names == ("Homo sapiens", "Pan")


@pytest.mark.parametrize("seed", range(8))
def test_round_trips_through_every_format(save, seed):
    rng = np.random.default_rng(seed)
    alphabet, shape = (DNA, PROTEIN)[seed % 2], (rng.integers(2, 9), rng.integers(40, 200))
    codes = rng.integers(len(alphabet.profiles), size=shape, dtype=np.uint8)
    original = Alignment(tuple(f"taxon{row:05}" for row in range(shape[0])), codes, alphabet)
    fasta = b"".join(fasta_pieces(original.sequences())).decode()
    records = AlignIO.read(io.StringIO(fasta), "fasta")
    for record in records:
        record.annotations["molecule_type"] = alphabet.name
    for kind in ("fasta", "phylip", "phylip-sequential", "phylip-relaxed", "nexus"):
        again = read_alignment(save(format(records, kind)), alphabet)
        assert again.names == original.names
        np.testing.assert_array_equal(again.codes, codes)


def test_concatenation_pads_absent_sequences(save):
    genes = {"x": read_alignment(save(">a\nAC\n>b\nAG\n")), "y": read_alignment(save(">c\nT\n>a\nG\n"))}
    joined, partitions = concatenate(genes)
    assert dict(joined.sequences()) == {"a": b"ACG", "b": b"AG-", "c": b"--T"}
    assert [(part.name, part.sites.tolist()) for part in partitions] == [("x", [0, 1]), ("y", [2])]
    with pytest.raises(InputError, match="z holds protein"):
        concatenate(genes | {"z": read_alignment(save(">a\nEF\n>b\nLP\n"))})
