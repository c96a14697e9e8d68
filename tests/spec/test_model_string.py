import numpy as np
import pytest

from phyloq.core.alignment import DNA, PROTEIN
from phyloq.core.errors import InputError
from phyloq.core.protein_matrices import protein_matrix
from phyloq.spec.model_string import read_model
from phyloq.spec.place import Place


def read(text, alphabet=DNA):
    return read_model(text, alphabet, Place())


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("GTR", "GTR+FO"),
        ("hky85+g", "HKY+FO+G4"),
        ("JC69+R3+I", "JC+I+R3"),
        ("TN+FC+G8m", "TN93+F+G8"),
        ("K2P+FE", "K80+FQ"),
        ("TPM2u+ASC_LEWIS", "TPM2+FO+ASC"),
        ("TIM3e", "TIM3e"),
        ("UNREST+G", "UNREST+G4"),
    ],
)
def test_spellings(text, expanded):
    assert str(read(text).expanded()) == expanded


@pytest.mark.parametrize(
    ("iqtree", "raxml", "key", "expected"),
    [
        ("GTR{1,3,1,2,4}", "GTR{2/6/2/4/8/2}", "exchange_rates", np.array([1, 3, 1, 2, 4, 1]) / 12),
        ("HKY{4}", "HKY{0.5/2}", "exchange_rates", [0.2, 0.8]),
        ("TIM2{2,3,4}", "TIM2{2/3/1/4}", "exchange_rates", [0.2, 0.3, 0.1, 0.4]),
        ("F81+F{.1,.2,.3,.4}", "F81+FU{.1/.2/.3/.4}", "frequencies", [0.1, 0.2, 0.3, 0.4]),
        ("JC+I{2e-1}", "JC+IU{0.2}", "invariant_proportion", [0.2]),
        ("JC+G4{1e+1}", "JC+G4m{10}", "gamma_shape", [10]),
        ("JC+R2{0.3,1,0.7,3}", "JC+R2{1/3}{0.3/0.7}", "class_rates", [0.25, 0.75]),
        ("JC+R2{0.3,1,0.7,3}", "JC+R2{1/3}{0.3/0.7}", "class_weights", [0.3, 0.7]),
        ("JC+I{0.2}+R2{0.24,1,0.56,3}", "JC+IU{0.2}+R2{1/3}{0.3/0.7}", "class_weights", [0.3, 0.7]),
    ],
)
def test_values_in_braces(iqtree, raxml, key, expected):
    for text in (iqtree, raxml):
        setting = read(text).setting(key)
        assert setting.fixed
        assert setting.value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("GRT+G", "Did you mean GTR"),
        ("mtREV", r"'mtREV'\. There are .*FILE\.dat"),
        ("GTR+X", "not part of a model string"),
        ("GTR+", "not a model string"),
        ("GTR{1,2", "not a model string"),
        ("GTR+G+R3", "Keep one"),
        ("GTR+I+ASC", "Keep one"),
        ("GTR+G1", "from 2 to"),
        ("GTR{1,2}", "takes 5 rates"),
        ("HKY{1,2,3,4,5,6}", "one rate for AC and AT"),
        ("JC+G{-1}", "negative"),
        ("JC+I{1}", "below 1"),
        ("F81+F{1,1,1,1}", "sum to 1"),
        ("UNREST+F", "imply"),
        ("LG", "protein model"),
    ],
)
def test_faults(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_matrix_in_pamls_layout(tmp_path):
    exchange, frequencies = protein_matrix("WAG")
    rows = [" ".join(map(str, exchange[row, :row])) for row in range(1, 20)]
    (tmp_path / "own.dat").write_text("\n".join([*rows, "", " ".join(map(str, frequencies)), "Notes."]))
    model = read(f"{tmp_path}/own.dat+G4", PROTEIN)
    upper = exchange[np.triu_indices(20, 1)]
    assert model.setting("exchange_rates").value == pytest.approx(upper / upper.sum())
    assert model.setting("frequencies").value == pytest.approx(frequencies)
