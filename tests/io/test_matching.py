import pytest

from phyloq.core.errors import InputError
from phyloq.io.alignments import read_alignment
from phyloq.io.matching import find_tips, match_inputs
from phyloq.io.newick import format_newick, parse_newick
from phyloq.io.tables import read_table


@pytest.fixture
def match(save):
    def run(tree=None, fasta=None, *tables, prune=False):
        alignment = fasta and read_alignment(save(fasta))
        return match_inputs(
            tree and parse_newick(tree), alignment, [read_table(save(text)) for text in tables], prune
        )

    return run


def test_everything_follows_the_order_of_the_tree(match):
    result = match(
        "(a,A,007);", ">007\nG\n>a\nA\n>A\nC\n", "n,x\nA,2\n7,9\n007,3\na,1\n", "n,y\n007,w\na,u\nA,v\n"
    )
    assert list(result.alignment.sequences()) == [("a", b"A"), ("A", b"C"), ("007", b"G")]
    assert result.traits.columns == {"x": ("1", "2", "3"), "y": ("u", "v", "w")}
    assert len(result.notes) == 1 and "Left out 1 row" in result.notes[0] and "'7'" in result.notes[0]


def test_the_id_is_the_name_unless_the_whole_header_is_used(match):
    fasta = ">a one\nA\n>b two\nC\n"
    assert match(None, fasta).alignment.names == match("(a,b);", fasta).alignment.names == ("a", "b")
    assert match("('a one',b_two);", fasta).alignment.names == ("a one", "b_two")
    assert match(None, fasta, "n,x\nb two,1\na one,2\n").alignment.names == ("a one", "b two")
    assert match("(Homo_a,Homo_b);", ">Homo b\nA\n>Homo a\nC\n").alignment.codes.tolist() == [[1], [0]]


def test_spaces_match_underscores_only_one_to_one(match):
    result = match("(Homo_sapiens,São);", None, "n,x\nSa\u0303o,2\nHomo sapiens,1\n")
    assert result.traits.columns["x"] == ("1", "2") and "Matched 2 names" in result.notes[0]
    assert match("(a_b,'a b');", None, "n,x\na b,2\na_b,1\n").traits.columns["x"] == ("1", "2")
    with pytest.raises(InputError, match="no row for 1 tip"):
        match("(a_b_c,d);", None, "n,x\na b_c,1\na_b c,2\nd,3\n")


def test_unmatched_names_are_errors_unless_pruned(match):
    tree, fasta = "((human:1,b:1):1,(c:1,d:1):2);", ">Humann\nA\n>b\nC\n>c\nG\n>d\nT\n"
    with pytest.raises(InputError, match=r"'human' \(near 'Humann'\).*--prune"):
        match(tree, fasta)
    with pytest.raises(InputError, match=r"no tip for 1 sequence.*'Humann'.*--prune"):
        match("(b,c,d);", fasta)
    result = match(tree, fasta, "n,x\nhuman,1\nb,2\nd,4\n", prune=True)
    assert format_newick(result.tree) == "(b:2.0,d:3.0);"
    assert dict(result.alignment.sequences()) == {"b": b"C", "d": b"T"}
    assert result.traits.columns["x"] == ("2", "4")
    with pytest.raises(InputError, match="Fewer than two"):
        match("(b,x);", fasta, prune=True)


def test_row_numbers_from_r_are_not_names(match):
    assert match("(a,b);", None, '"","tip","x"\n"1","b",2\n"2","a",1\n').traits.columns == {"x": ("1", "2")}
    assert match("(a,b);", None, "tip x\n1 b 2\n2 a 1\n").traits.columns == {"x": ("1", "2")}
    assert match("(2,1);", None, '"","y","x"\n"1","b",2\n"2","a",1\n').traits.columns["y"] == ("a", "b")


def test_a_table_without_a_header_never_loses_its_first_row(match):
    with pytest.raises(InputError, match="Add a first row"):
        match("(a,b,c);", None, "a,1\nb,2\nc,3\n", prune=True)


def test_tables_must_agree_on_a_shared_column(match):
    with pytest.raises(InputError, match="both have a column 'x'"):
        match("(a,b);", None, "n,x\na,1\nb,2\n", "n,x\na,1\nb,3\n")


def test_find_tips():
    assert find_tips(["a", "b_c"], ["z", "b c"], "--outgroup", skip_absent=True) == [1]
    with pytest.raises(InputError, match="mrca names 'z'"):
        find_tips(["a", "b"], ["z", "b"], "mrca")
