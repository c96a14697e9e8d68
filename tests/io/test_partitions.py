import pytest

from phyloq.core.errors import InputError
from phyloq.io.partitions import partitions_from_ranges, read_partitions

SETS = "#nexus\nbegin sets;\ncharset a = 1 - .\\3 2-6\\3; [third positions]\ncharset 'b' = 3, 6;\n{}\nend;"


@pytest.mark.parametrize(
    ("content", "models"),
    [
        ("DNA, a = 1-6\\3, 2-6/3\r\n\r\nDNA,b=3,6 # thirds\r\n", [None, None]),
        ("GTR{1,2,1,1,2}+G, a = 1-2,4-5\nWAGF, b = 3-6\\3", ["GTR{1,2,1,1,2}+G", "WAG+F"]),
        (SETS.format(""), [None, None]),
        (SETS.format("charpartition m = HKY:a, GTR{1,2,1,1,2}+G: B{0.7};"), ["HKY", "GTR{1,2,1,1,2}+G"]),
        (SETS.format("charset all = a b; charpartition m = 1:a, COI:b;"), [None, None]),
        (SETS.format("partition x = 1: 1-6; partition y = 2: a, b; set partition = y;"), [None, None]),
        ("#NEXUS begin sets; charpartition genes = a: 1-2 4-5, b: 3 6; end;", [None, None]),
    ],
)
def test_dialects(save, content, models):
    partitions = read_partitions(save(content), 6)
    assert [(part.name, part.sites.tolist()) for part in partitions] == [("a", [0, 1, 3, 4]), ("b", [2, 5])]
    assert [part.model for part in partitions] == models


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("DNA, a = 1-4\nDNA, b = 4-6", "site 4 is in both 'a' and 'b'"),
        ("DNA, a = 1-4", "2 of the 6 sites in no partition"),
        ("DNA, a = 1-7", "line 1: 1-7 is not a range within"),
        ("DNA, a = 0-6", "0-6 is not a range within"),
        ("DNA, a = 1-3\nDNA, a = 4-6", "more than one partition"),
        ("DNA a 1-6", "line 1 is not a partition"),
        (SETS.format("charpartition m = HKY:a, JC:c;"), "'c' is not a range or an earlier charset"),
        (SETS.format("charpartition m = 1:a b; charpartition n = 1:a, 2:b;"), "several partition schemes"),
    ],
)
def test_faults(save, content, message):
    with pytest.raises(InputError, match=message):
        read_partitions(save(content), 6)


def test_without_an_alignment_the_last_site_named_is_the_last():
    partitions = partitions_from_ranges([("a", "1-2 5", "JC"), ("b", "3-4", None)], None)
    assert [part.sites.tolist() for part in partitions] == [[0, 1, 4], [2, 3]]
    with pytest.raises(InputError, match="--sites"):
        partitions_from_ranges([("a", "1-.", None)], None)
