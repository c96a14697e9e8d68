from phyloq.workflows.summary import format_summary

RESULT = {
    "method": "ml",
    "converged": False,
    "log_likelihood": -1234.5,
    "num_parameters": 3,
    "aic": 2475.0,
    "bic": 2480.0,
    "model": {"discrete": "a very long description " * 9},
    "data": {"num_tips": 1000},
    "tests": {"qt.link": {"statistic": 3.2, "p_value": 0.004}},
    "notes": ["A note with one long word: " + "x" * 200],
    "files": ["json", "nwk"],
}


def lines(parameters):
    text = format_summary(RESULT | {"parameters": parameters}, "folder/" * 20 + "prefix")
    assert max(map(len, text.splitlines())) <= 80
    return [" ".join(line.split()) for line in text.splitlines()]


def rates(states, entry):
    pairs = [(a, b) for a in states for b in states if a != b]
    return {f"discrete.rates[{a}->{b}]": entry(number) for number, (a, b) in enumerate(pairs, 1)}


def test_a_small_matrix_is_a_grid_with_the_source_as_its_row():
    shown = lines(rates("ABC", lambda number: {"estimate": number}))
    assert {"A B C", "A . 1 2", "B 3 . 4", "C 5 6 .", "Method maximum likelihood, NOT CONVERGED"} <= set(
        shown
    )


def test_equal_elements_take_one_line():
    assert "discrete.rates[all 6] 0.5" in lines(rates("ABC", lambda _: {"estimate": 0.5}))


def test_a_long_vector_shows_its_largest_elements_however_long_their_names():
    states = [letter * 50 for letter in "ABCDE"]
    shown = lines(
        rates(states, lambda n: {"estimate": n, "lower": None, "upper": 99, "ess": 400, "r_hat": 1})
    )
    assert {"20 ? to 99 400 1.000", "and 12 more"} <= set(shown)


def test_an_interval_with_no_ends_says_so():
    assert "x 1 not identified" in lines({"x": {"estimate": 1, "lower": None, "upper": None}})


def test_a_long_fixed_vector_takes_one_line():
    assert "x[all 20] fixed" in lines({f"x[{n}]": {"estimate": n, "fixed": True} for n in range(20)})


def test_a_symmetric_matrix_with_a_long_name_shows_the_name_and_each_pair_once():
    name, entry = "m" * 70, {"lower": 0, "upper": 99}
    shown = lines({f"{name}[{a},{b}]": entry | {"estimate": a * b} for a in range(4) for b in range(4)})
    assert shown.count(name) == 1
    assert "[2,3] 6 0 to 99" in shown and "[3,2] 6 0 to 99" not in shown
