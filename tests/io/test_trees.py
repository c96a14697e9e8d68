import dendropy
import numpy as np
import pytest

from phyloq.core.editing import reorder_tips
from phyloq.core.errors import InputError
from phyloq.core.rooting import looks_unrooted, midpoint_root
from phyloq.core.splits import clades
from phyloq.core.tree import Tree
from phyloq.io import newick
from phyloq.io.newick import format_newick, format_simmap, parse_newick
from phyloq.io.nexus import format_nexus
from phyloq.io.trees import read_annotated_tree, read_simmap, read_tree, read_trees, require_lengths
from tests.trees import AWKWARD_TREES, random_tree

CLEAN = "((a:0.1,b:0.2):0.3,c:0.4);"
NAMES = ("Cote d'Ivoire/7|2014", "007", "1e5", "São_Paulo", "a", "A", "x (1):2;[3]", '"q"', "<script>", "1")


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff( ( a : 0.1 ,\r\n b: 2E-1 ) :.3, 'c':0.4 ):7.5;\r\n\r\n",
        '[&R] ((a[&x={1,2},y="b;"]:0.1,b:[&rate=1]0.2)[it\'s]:0.3[&&NHX:S=x:B=9],c:0.4)',
        " 3 1\n" + CLEAN,
        "#NEXUS\nbegin trees;\ntranslate 1 a, 2 'b', 3 c;\ntree * one [&lnP=-1] = [&R] "
        "((1:0.1,2:0.2):0.3,3:0.4);\nend;",
        "#NEXUS\nbegin taxa; taxlabels c[&!color=#f00] b a; end; begin trees; tree "
        "t=((3:0.1,2:0.2):0.3,c:0.4);end;",
    ],
)
def test_ordinary_files_give_the_clean_tree(save, content):
    assert format_newick(read_tree(save(content))) == CLEAN


@pytest.mark.parametrize("text", ["((a,b,c,d)75.6/72,((e)),f);", "((1:0.0,2:-0.1)2:1e-300,(3,4)2);"])
def test_polytomies_one_child_nodes_and_labels_survive(text):
    assert format_newick(parse_newick(text)) == text


def test_unquoted_names_keep_spaces_underscores_and_apostrophes():
    assert parse_newick('(Homo sapiens :1,d\'Ivoire_2,"x y");').names == ("Homo sapiens", "d'Ivoire_2", "x y")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN * 2, "several trees"),
        (CLEAN[:-1] + "\n" + CLEAN, "line 2, character 1"),
        ("#NEXUS begin trees; tree a=(a,b); tree b=(a,b); end;", "several trees"),
        ("#NEXUS begin taxa; end;", "no tree"),
        ("((a,b),\nc", "line 2.*still open"),
        ("(a,b));", "outside all parentheses"),
        ("(a,b,a);", "more than one tip is named 'a'"),
        ("(a,,b);", "character 4: a tip has no name"),
        ("(a:1x,b);", "'1x' is not a branch length"),
        ("(a:inf,b);", "'inf' is not a branch length"),
        ("(a:1:2,b);", "two lengths"),
        ("(a:1 b:1,c);", "'b' is out of place"),
        ("('a,b);", "quote is never closed"),
        ("(a[,b);", "comment is never closed"),
        ("(a);", "one tip"),
        (">a\nACGT", "expected a tree"),
    ],
)
def test_faults_are_located(save, content, message):
    with pytest.raises(InputError, match="input.*" + message):
        read_tree(save(content))


def test_several_trees(save):
    assert [tree.names for tree in read_trees(save("(a,b);\n[&U](b,a);\n[end]"))] == [("a", "b"), ("b", "a")]


def test_each_tree_is_parsed_from_its_own_text_alone(save, monkeypatch):
    one, sizes, parse = "('otu;size=3;'[x;]:1,d'Ivoire:2);", [], newick._Nodes.of
    monkeypatch.setattr(newick._Nodes, "of", lambda text: sizes.append(len(text)) or parse(text))
    assert [tree.names for tree in read_trees(save(one * 3))] == [("otu;size=3;", "d'Ivoire")] * 3
    assert sizes == [len(one)] * 3


def test_what_looks_unrooted():
    texts = ("(a,b,c);", "[&R](a,b,c);", "(a,(b,c));", "[&U](a,(b,c));")
    assert [looks_unrooted(parse_newick(text)) for text in texts] == [True, False, False, True]


def test_fixed_lengths_must_be_present_and_not_negative():
    require_lengths(parse_newick("(a:0,b:1);"), "t")
    with pytest.raises(InputError, match="t: the branch to the ancestor of 'a' and 'b' has no length"):
        require_lengths(parse_newick("((a:1,b:1),c:1);"), "t")
    with pytest.raises(InputError, match="the branch to 'b' has the negative length -1"):
        require_lengths(parse_newick("(a:1,b:-1);"), "t")


def branches(tree):
    return sorted(zip(clades(tree), tree.lengths.tolist(), strict=True))


@pytest.mark.parametrize("kind", AWKWARD_TREES)
def test_round_trips_are_exact_and_others_read_them(save, kind):
    plain = AWKWARD_TREES[kind]
    tree = Tree((NAMES + plain.names)[: plain.num_tips], plain.parent, plain.lengths)
    for schema, text in (("newick", format_newick(tree)), ("nexus", format_nexus(tree))):
        assert branches(reorder_tips(read_tree(save(text)), tree.names)) == branches(tree)
        taxa = dendropy.TaxonNamespace(is_case_sensitive=True)
        other = dendropy.Tree.get(
            data=text,
            schema=schema,
            taxon_namespace=taxa,
            case_sensitive_taxon_labels=True,
            preserve_underscores=True,
        )
        depths = {leaf.taxon.label: leaf.distance_from_root() for leaf in other.leaf_nodes()}
        assert depths == pytest.approx(dict(zip(tree.names, tree.depths(), strict=False)))


def test_annotations_round_trip(save):
    annotations = {
        "RT:M184V": ["007", "a, b={c}", None, "São", "x"],
        "date_95%_HPD": [None, None, None, [1.5, 2.0], np.array([0.5, 1.0])],
        "place.set": [["a,b", "c"]] * 5,
    }
    text = format_nexus(parse_newick("((a:1,b:1)75.6/72:1,c:2);"), annotations)
    _, found = read_annotated_tree(save(text))
    assert found.pop("label") == [None, None, None, "75.6/72", None]
    assert found == annotations | {"date_95%_HPD": [None, None, None, [1.5, 2.0], [0.5, 1.0]]}


@pytest.mark.parametrize(
    "content",
    [
        "((a:{y,1},b:{y,1}):{y,0.25:x,0.75},c:{x,2});",
        "((a:{y,1},b:{y,1}):{x,0.75:y,0.25},c:{x,2});",
        "((a:[&map={y}]1,b:[&map={y}]1):[&map={x,0.75,y}]1,c:[&map={x}]2);",
    ],
)
def test_simmap(save, content):
    tree, histories = read_simmap(save(content))
    assert tree.lengths.tolist() == [1, 1, 2, 1, 0]
    assert histories == [[("y", 1)], [("y", 1)], [("x", 2)], [("x", 0.75), ("y", 0.25)], []]
    assert format_simmap(tree, histories) == "((a:{y,1.0},b:{y,1.0}):{y,0.25:x,0.75},c:{x,2.0});"
    with pytest.raises(InputError, match="the branch to 'a' has no valid history"):
        read_simmap(save(CLEAN))


def test_nothing_recurses_on_a_ladder(save):
    tree = random_tree(20_000, ladder=True)
    again = midpoint_root(read_tree(save(format_nexus(tree))))
    assert again.lengths.sum() == pytest.approx(tree.lengths.sum())
