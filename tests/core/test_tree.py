from phyloq.io.newick import parse_newick


def test_inner_nodes_never_take_the_name_of_a_tip():
    assert parse_newick("((a,b),c);").node_names == ("a", "b", "c", "node3", "node4")
    assert parse_newick("((a,node4),c);").node_names == ("a", "node4", "c", "_node3", "_node4")
