import numpy as np
import pytest

from phyloq.core.errors import InputError
from phyloq.core.findings import Table
from phyloq.io.dates import calendar_date
from phyloq.io.matrices import read_paml_matrix, read_state_matrix, read_state_values
from phyloq.io.tables import Traits, read_table, table_lines, write_table

CSV = "name,mass,place\n007,1.5,Asia\nSão Paulo,,New York\n1e5,2000.25,Asia\n"
SAME = {
    "tabs": CSV.replace(",", "\t"),
    "Excel": "\ufeffsep=;\r\n" + CSV.replace(",", ";").replace(".", ",").replace("\n", ";;\r\n") + ";;;;\r\n",
    "tabs and decimal commas": CSV.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": CSV.replace("1.5", '"1,5"').replace("2000.25", '"2.000,25"'),
    "thousands": CSV.replace("2000.25", '"2,000.25"'),
    "padding": CSV.replace(",", " , ").replace("\n", "\xa0\n"),
    "empty rows": CSV.replace("\n", "\n\n,,\n"),
    "title": "Lizards of the world,,\n" + CSV,
    "title with commas": "Lizards, May, 2020\n\n" + CSV,
    "comments": "# made by a, b, c\n# in May\n" + CSV + "# the end\n",
    "starting in column B": ",,,\n," + CSV.replace("\n", "\n,"),
    "unnamed notes": "Lizard,mass,place,\n" + CSV.partition("\n")[2].replace("\n", ",seen\n"),
    "hash": "#" + CSV,
    "write.csv": '"","mass","place"\n"007",1.5,"Asia"\n"São Paulo",NA,"New York"\n"1e5",2000.25,"Asia"\n',
    "write.table": '"mass" "place"\n"007" 1.5 "Asia"\n"São Paulo" NA "New York"\n"1e5" 2000.25 "Asia"\n',
    "header repeated by cat": CSV.replace("1e5", "name,mass,place\n1e5"),
}


@pytest.mark.parametrize("kind", SAME)
def test_ordinary_tables_give_the_clean_result(save, kind):
    table = read_table(save(SAME[kind]))
    assert (table.names, list(table.columns)) == (("007", "São Paulo", "1e5"), ["mass", "place"])
    np.testing.assert_array_equal(table.numbers("mass"), [1.5, np.nan, 2000.25])
    assert table.columns["place"] == ("Asia", "New York", "Asia")
    assert table.is_numeric("mass") and not table.is_numeric("place")


@pytest.mark.parametrize(
    "text", ['"","x"\na,u\nb,u\n', "x\na\tu\nb\tu\n", "Title\ntip;x\na;u\nb;u\n", "#tip,x\na,u\nb,u"]
)
def test_the_header_of_a_single_column(save, text):
    assert read_table(save(text)).columns == {"x": ("u", "u")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "007,1,Asia\n", "more than one row is named '007'"),
        (CSV.replace("place", "mass"), "more than one column is named 'mass'"),
        (CSV.replace("1.5", "1,5"), "line 2: 4 cells, but the header on line 1 has 3"),
        (CSV.replace("New", '"New'), "line 3: a quote is never closed"),
        (CSV.replace("1.5", "1.5 g"), "row '007', column 'mass': '1.5 g' is not a number"),
        (CSV.replace("mass", "Mass"), r"no column 'mass' \(near 'Mass'\)"),
        ("name\tmass\na\t1,234\nb\t5\n", "could be 1.234 or 1234"),
        ("name;mass;size\na;1.234;1,5\nb;5;2\n", "could be 1.234 or 1234"),
        ("Lizard,mass\na,1,5\nb,2,5\n", "line 2: 3 cells"),
        ("a\nb\n", "not a table"),
    ],
)
def test_faults_are_located(save, content, message):
    with pytest.raises(InputError, match="input.*" + message):
        read_table(save(content)).numbers("mass")


def column(*cells):
    return Traits.from_columns([f"t{row}" for row in range(len(cells))], {"x": cells})


def test_missing_and_ambiguous_states():
    states, allowed = column("B", "", "?", "A | C", "A").states("x")
    assert states == ("A", "B", "C")
    assert allowed.astype(int).tolist() == [[0, 1, 0], [1, 1, 1], [1, 1, 1], [1, 0, 1], [1, 0, 0]]


def test_na_may_be_north_america():
    table = column("NA", "EU", "AF")
    with pytest.raises(InputError, match=r"row 't0'.*North America"):
        table.states("x")
    assert table.states("x", missing=["NA"])[1][0].tolist() == [True, True]
    assert table.states("x", states=["NA", "EU", "AF"])[1][0].tolist() == [True, False, False]
    assert column("10", "NA", "2").states("x")[0] == ("2", "10")


@pytest.mark.parametrize("pair", [("Asia", "asia"), ("New York", "New_York"), ("1", "1.0")])
def test_two_spellings_of_a_state(pair):
    with pytest.raises(InputError, match=f"'{pair[1]}' looks like another spelling of '{pair[0]}'"):
        column(*pair).states("x")
    assert column(*pair).states("x", states=pair)[1].tolist() == [[True, False], [False, True]]
    with pytest.raises(InputError, match="not among the states"):
        column(*pair).states("x", states=pair[:1])


MARCH_31 = 2014 + 89.5 / 365


@pytest.mark.parametrize(
    ("cell", "earliest", "latest"),
    [
        *[
            (cell, MARCH_31, MARCH_31)
            for cell in [
                "2014-03-31",
                "2014/03/31",
                "31 Mar 2014",
                "31-MAR-2014",
                "March 31st, 2014",
                "31.03.2014",
                "3/31/2014",
                "2014-03-31T10:00:00Z",
            ]
        ],
        *[
            (cell, 2014 + 59 / 365, 2014 + 90 / 365)
            for cell in ("2014-03", "2014-03-XX", "Mar 2014", "03/2014")
        ],
        *[(cell, 2014, 2015) for cell in ("2014", "2014.0", "2014-XX-XX")],
        *[(cell, np.nan, np.nan) for cell in ("", "?", "NA", "XXXX-XX-XX")],
        ("2014.25", 2014.25, 2014.25),
        ("2014,25", 2014.25, 2014.25),
        ("2016-12", 2016 + 335 / 366, 2017),
        ("[2014.1:2014.5]", 2014.1, 2014.5),
    ],
)
def test_dates(cell, earliest, latest):
    np.testing.assert_allclose(np.ravel(column(cell).dates("x")), [earliest, latest], rtol=1e-14)


def test_the_column_settles_what_a_date_means():
    assert column("2001", "2002.5").dates("x")[1].tolist() == [2001, 2002.5]
    assert column("2001", "2002").dates("x", "decimal")[1].tolist() == [2001, 2002]
    assert column("2001", "2002.5").dates("x", "year")[1].tolist() == [2002, 2003]
    assert column("41729", "0").dates("x", "age")[0].tolist() == [-41729, 0]
    assert calendar_date(column("03/04/2014", "13/04/2014").dates("x")[0][0]) == "2014-04-03"
    assert calendar_date(column("03/04/2014", "04/13/2014").dates("x")[0][0]) == "2014-03-04"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/04/2014", "05/06/2014"], "day or the month first"),
        (["13/04/2014", "04/13/2014"], "has the month first"),
        (["41729"], "in the future"),
        (["2014-02-30"], "not a date"),
        (["2014-13"], "not a date"),
        (["31/03/14"], "four-digit year"),
    ],
)
def test_doubtful_dates(cells, message):
    with pytest.raises(InputError, match="column 'x'.*" + message):
        column(*cells).dates("x")


def test_written_tables_read_back_exactly(tmp_path):
    names = ("007", "Cote d'Ivoire/7|2014", '"a"', "b\tc", "#d", "1,5")
    values = np.append(np.random.default_rng(0).normal(size=5) ** 41, np.nan)
    write_table(tmp_path / "t", Table(["name", "x"], zip(names, values, strict=True)))
    table = read_table(tmp_path / "t")
    assert table.names == names
    np.testing.assert_array_equal(table.numbers("x"), values)


def test_cells_of_every_kind_are_written_with_all_their_digits():
    numbers = [0.1 + 0.2, np.float64(1e-300), -np.inf, np.nan, None, 7]
    rows = zip(numbers, ['a"b', "c", 0.5, None, True, np.int64(3)], strict=True)
    expected = 'x\ty\n0.30000000000000004\t"a""b"\n1e-300\tc\n-inf\t0.5\n\t\n\tTrue\n7\t3\n'
    assert "".join(table_lines(Table(["x", "y"], rows))) == expected


def test_predictors_are_joined_by_state_name(save):
    path = save(",C,New York,A\nA,1,2,\nC,NA,3,4\nNew York,5,-,6\n")
    assert read_state_matrix(path, ["A", "New_York", "C"]).tolist() == [[0, 2, 1], [6, 0, 5], [4, 3, 0]]
    with pytest.raises(InputError, match="no row for the state 'D'"):
        read_state_matrix(path, ["A", "D"])
    for text in (",0,1\n1,5,0\n0,0,7\n", "0\t1\n0\t0\t7\n1\t5\t0\n"):
        assert read_state_matrix(save(text), ["0", "1"]).tolist() == [[0, 7], [5, 0]]
    for text in ("state,size\nB,2\nA,1\n", "B,2\nA,1\n", "state,note,size\nB,x,2\nA,y,1\n"):
        assert read_state_values(save(text), ["A", "B"]).tolist() == [1, 2]


def test_paml_matrix(save):
    exchange, frequencies = read_paml_matrix(save("1\n2 3\n\n0.2 0.3 0.5\n\nA note with 3 numbers"), 3)
    assert (exchange.tolist(), frequencies.tolist()) == ([[0, 1, 2], [1, 0, 3], [2, 3, 0]], [0.2, 0.3, 0.5])
    with pytest.raises(InputError, match="lower triangle"):
        read_paml_matrix(save("0 1 2\n1 0 3\n2 3 0\n0.2 0.3 0.5"), 3)
