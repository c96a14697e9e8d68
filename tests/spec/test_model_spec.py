import numpy as np
import pytest

from phyloq.core.errors import InputError
from phyloq.spec.model_spec import read_spec
from phyloq.spec.place import Place
from phyloq.spec.yaml_reader import read_yaml
from phyloq.spec.yaml_writer import format_spec

SEQUENCE = "sequence: {model: JC}\n"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "model.yaml").write_bytes(text.encode())
        return tmp_path / "model.yaml"

    return save


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nsequense: {}", "line 2: sequense: unknown key. Did you mean sequence"),
        ("sequence:\n  model: JC\n  gama_shape: 1", "line 3: sequence.gama_shape: .* mean gamma_shape"),
        ("sequence:\n  model: JC\n  model: K80", "line 3: model is also on line 2"),
        (SEQUENCE + "mcmc:\n  chains: 2.5", "line 3: mcmc.chains: expected a whole number"),
        (SEQUENCE + "mcmc: {draws: 0}", "line 2: mcmc.draws: must be at least 1"),
        (SEQUENCE + "mcmc: {max_time: 12}", "line 2: mcmc.max_time: .* unit"),
        (SEQUENCE + "method: bayes", "line 2: method: expected ml | mcmc"),
        (SEQUENCE + "tree: {branch_lengths: 1}", "takes only a prior"),
        (SEQUENCE + "tree: {branch_lengths: {prior: {distribution: gama}}}", "line 2: .*gamma"),
        (SEQUENCE + "tree: {prior: {model: coalescent}}", "Add a clock"),
        (SEQUENCE + "qt: {algorithm: 1}", "needs a discrete section"),
        (SEQUENCE + "---\n" + SEQUENCE, "line 3: a second document"),
        ("sequence:\n\tmodel: JC", "line 2: this is not valid YAML"),
        ("sequence: {model: [JC]}", "expected text, not a list"),
        ("# only a comment", "at least one of the sections"),
        ("sequence: " + "[" * 5000, "at most 12 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(9)), "values"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_is_named_with_its_line(saved, text, message):
    with pytest.raises(InputError, match=message) as caught:
        read_spec(str(saved(text)))
    assert "model.yaml" in str(caught.value)


def test_numbers_and_text_are_what_the_user_meant(saved):
    text = "\ufeffdiscrete: {column: 007, model: er, states: [NO, 0, 1e5]}\r\n"
    spec = read_spec(str(saved(text + "mcmc: {draws: 1e6, max_time: .5h}\r\nmethod:\r\n")))
    assert list(spec.sections["discrete"].states) == ["NO", "0", "1e5"]
    assert (spec.mcmc.draws, spec.mcmc.max_seconds, spec.method) == (1_000_000, 1800, None)


def test_text_survives_writing_and_reading(saved, tmp_path):
    words = [
        "NO",
        "007",
        "null",
        "~",
        "a: b",
        "São Paulo",
        "#1",
        "",
        "[x]",
        '"\\',
        "a\nb\x85",
        "🌲",
        "a, b",
        "x\n",
    ]
    section = {"states": words, "rate": np.float64(1e-7), "file": tmp_path / "in" / "x.csv"}
    section |= {"by": {word: ["a"] for word in words}, "rows": [{"a": words}, ["b", []]], "none": {}}
    raw = read_yaml(saved(format_spec({"discrete": section}, tmp_path / "out")))[0]["discrete"]
    assert (raw["states"], float(raw["rate"]), raw["file"]) == (words, 1e-7, "../in/x.csv")
    assert all(raw[key] == section[key] for key in ("by", "rows", "none"))


@pytest.mark.parametrize(
    ("given", "value", "fixed", "has_prior"),
    [
        (None, None, False, False),
        (["1e-3", "2"], [0.001, 2], True, False),
        ({"b": "2", "a": "1"}, [1, 2], True, False),
        ("3", [3, 3], True, False),
        ({"start": {"a": "1", "b": "2"}}, [1, 2], False, False),
        ({"prior": {"distribution": "exponential", "rate": "2"}}, None, False, True),
    ],
)
def test_one_rule_covers_every_parameter(given, value, fixed, has_prior):
    setting = Place().setting(given, ["a", "b"])
    assert (None if setting.value is None else setting.value.tolist()) == value
    assert (setting.fixed, setting.prior is not None) == (fixed, has_prior)
    assert not Place(free=True).setting(given, ["a", "b"]).fixed


def test_a_matrix_is_read_by_rows():
    rows = {"y": {"y": "4", "x": "3"}, "x": ["1", "2"]}
    assert Place().numbers(rows, "xy", "xy").tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("given", "domain", "message"),
    [
        (["1"], "real", "has 1 entries, but needs 2"),
        ({"a": "1"}, "real", "no value for b"),
        ({"a": "1", "bb": "1"}, "real", "Did you mean b"),
        ({"start": "1", "priors": {}}, "real", "Did you mean prior"),
        (["1", "nan"], "real", r"key\[2\]: expected a number"),
        (["1", "0"], "positive", "above 0"),
        (["0.5", "0.6"], "simplex", "sum to 1"),
    ],
)
def test_a_wrong_value_is_refused(given, domain, message):
    with pytest.raises(InputError, match=message):
        Place()["key"].setting(given, ["a", "b"], domain=domain)
