"""Substitution model strings, such as GTR{1,2,1,1,3}+F+I+G4{0.5}, as IQ-TREE and RAxML-NG write them."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from phyloq.core import protein_matrices
from phyloq.core.alignment import DNA, PROTEIN, Alphabet
from phyloq.core.arrays import Floats
from phyloq.core.errors import InputError
from phyloq.core.settings import Setting
from phyloq.core.site_model import DNA_TIES, SiteModel
from phyloq.spec.place import Place, is_estimated

MOST_CLASSES = 32
FAMILIES = {
    name.upper(): name for name in (*DNA_TIES, *protein_matrices.NAMES, "GTR", "MK", "UNREST", "auto")
}
ALIASES = {
    "JC69": "JC",
    "K2P": "K80",
    "HKY85": "HKY",
    "TN": "TN93",
    "TRN": "TN93",
    "K3P": "K81",
    "MFP": "auto",
}
ALIASES |= {
    "TN93EF": "TNe",
    "TVMEF": "TVMe",
    "TIM1": "TIMe",
    "TIM1UF": "TIM",
    "TIM2UF": "TIM2",
    "TIM3UF": "TIM3",
}
ALIASES |= {"GTR20": "GTR", "PROTGTR": "GTR", "GTR2": "GTR", "JC2": "MK", "POISSON": "MK"}
_UNEQUAL = re.compile(r"(K81|K3P|TPM[123])UF?")
_PART = re.compile(r"\s*([^{}+]+?)\s*((?:\{[^{}]*\}\s*)*)(?:\+(?=.)|$)")
_SUFFIXES = "+F, +FO, +FQ, +I, +G, +G4, +R3 and +ASC"


def _split(text: str) -> list[tuple[str, list[str]]]:
    """Each word between plus signs, with the contents of its braces."""
    matches = list(_PART.finditer(text))
    if not matches or sum(len(match[0]) for match in matches) != len(text):
        raise InputError(f"{text!r} is not a model string. Write it like GTR+F+G4 or HKY{{2.5}}+G4{{0.5}}.")
    return [(match[1], re.findall(r"\{([^{}]*)\}", match[2])) for match in matches]


def family_of(text: str) -> str | None:
    """The family that a string starts with, `file` for a .dat file, or None if it names none."""
    word = re.split(r"[+{]", text)[0].strip().upper()
    if word.endswith((".DAT", ".PAML", ".TXT")):
        return "file"
    word = unequal[1] if (unequal := _UNEQUAL.fullmatch(word)) else word
    return FAMILIES.get(word) or ALIASES.get(word)


def alphabet_of(text: str) -> Alphabet | None:
    """The alphabet that a named model decides."""
    family = family_of(text)
    if family in DNA_TIES or family == "UNREST":
        return DNA
    return PROTEIN if family in protein_matrices.NAMES else None


def read_model(text: str, alphabet: Alphabet, place: Place) -> SiteModel:
    """Values in braces become fixed settings. `place` is blamed for faults."""
    with place.blamed():
        (word, braces), *suffixes = _split(text)
    family = family_of(text)
    if family is None:
        from difflib import get_close_matches

        near = "".join(
            f"Did you mean {FAMILIES[name]}? " for name in get_close_matches(word.upper()[:100], FAMILIES, 1)
        )
        raise place.error(
            f"there is no sequence model {word!r}. {near}There are JC, HKY, GTR and others for DNA; "
            f"{', '.join(protein_matrices.NAMES)} or a matrix in PAML's layout (FILE.dat) for protein; "
            "and MK and GTR for any states."
        )
    if (needed := alphabet_of(text) or alphabet) != alphabet:
        raise place.error(
            f"{family} is a {needed.name} model, but the states are {alphabet.name}. Use GTR or MK."
        )
    model = SiteModel("GTR" if family == "file" else family, alphabet)
    given: dict[str, Any] = {}
    seen: dict[str, str] = {}
    for suffix, values in suffixes:
        model, named = _add_suffix(model, suffix.upper(), values, place)
        given |= named
        kind = suffix[0].upper().replace("R", "G")
        if kind in seen:
            raise place.error(f"{text} has both +{seen[kind]} and +{suffix}. Keep one of them.")
        seen[kind] = suffix
    if _UNEQUAL.fullmatch(word.upper()) and not model.frequencies:
        model = replace(model, frequencies="FO")
    if family == "file":
        from phyloq.io.matrices import read_paml_matrix

        exchange, frequencies = read_paml_matrix(place.file(word), alphabet.num_states)
        given["exchange_rates"] = [exchange[pair] for pair in model.pairs]
        if not model.frequencies:
            given["frequencies"] = frequencies.tolist()
    if braces:
        given["exchange_rates"] = _exchange_rates(model, _values("/".join(braces)), place)
    if model.invariant and model.variable_only:
        raise place.error("+I adds constant sites, and +ASC says that there are none. Keep one of them.")
    if model.frequencies and not model.reversible:
        raise place.error(f"UNREST's rates imply its frequencies. Remove +{model.frequencies}.")
    if {"class_weights", "invariant_proportion"} <= given.keys():
        # IQ-TREE's weights are shares of all sites, the invariant ones included.
        weights = place.numbers(given["class_weights"], model.class_labels, None, "nonnegative")
        invariant = place.numbers(given["invariant_proportion"], None, None, "probability")
        if weights.any() and abs(weights.sum() + invariant.sum() - 1) < 0.01:
            given["class_weights"] = (weights / weights.sum()).tolist()
    for key, value in given.items():
        model = with_setting(model, key, value, place)
    return model


def _values(braces: str) -> list[str]:
    return [value.strip() for value in re.split(r"[,/]", braces)]


def _add_suffix(
    model: SiteModel, suffix: str, braces: list[str], place: Place
) -> tuple[SiteModel, dict[str, Any]]:
    values = _values("/".join(braces)) if braces else None
    if suffix in ("F", "FC", "FO", "FU", "FQ", "FE") and (values or suffix != "FU"):
        source = "FO" if values else {"FC": "F", "FE": "FQ"}.get(suffix, suffix)
        return replace(model, frequencies=source), {"frequencies": values} if values else {}
    if suffix in ("I", "IO", "IU"):
        return replace(model, invariant=True), {"invariant_proportion": values} if values else {}
    if suffix in ("ASC", "ASC_LEWIS") and not values:
        return replace(model, variable_only=True), {}
    found = re.fullmatch(r"([GR])([0-9]{0,9})M?", suffix)
    if not found:
        raise place.error(f"+{suffix} is not part of a model string. The choices are {_SUFFIXES}.")
    count = int(found[2] or 4)
    if not 2 <= count <= MOST_CLASSES:
        raise place.error(f"+{suffix} needs from 2 to {MOST_CLASSES} classes. Leave it out for one rate.")
    model = replace(model, rates=found[1], num_classes=count)
    if not values or model.rates == "G":
        return model, {"gamma_shape": values} if values else {}
    if len(values) != 2 * count:
        raise place.error(
            f"+{suffix} takes {{weight,rate,weight,rate,...}}, or {{rate/rate/...}}{{weight/weight/...}}."
        )
    rates, weights = (values[:count], values[count:]) if len(braces) == 2 else (values[1::2], values[::2])
    return model, {"class_rates": rates, "class_weights": weights}


def _exchange_rates(model: SiteModel, values: list[str], place: Place) -> list[str]:
    """RAxML-NG gives every group's rate. IQ-TREE leaves out the last pair's, which is 1."""
    count = int(model.ties.max()) + 1
    if len(values) == count - 1:
        values.insert(model.ties[-1], "1")
    if len(values) not in (count, len(model.pairs)):
        raise place.error(
            f"{model.family} takes {count - 1} rates in braces, or {count} with the last pair's."
        )
    return [values[group] for group in model.ties] if len(values) == count else values


def parameter_keys(model: SiteModel) -> dict[str, str | None]:
    """Each key that can hold a parameter, with what the model string lacks for it, if anything."""
    free_exchange = not model.empirical and model.ties.any()
    return {
        "exchange_rates": None if free_exchange else "Use a model such as HKY or GTR.",
        "frequencies": None if model.reversible else "They follow from UNREST's rates.",
        "gamma_shape": None if model.rates == "G" else "Add +G to the model.",
        "invariant_proportion": None if model.invariant else "Add +I to the model.",
        "class_rates": None if model.rates == "R" else "Add +R to the model.",
        "class_weights": None if model.rates == "R" else "Add +R to the model.",
    }


def with_setting(model: SiteModel, key: str, given: Any, place: Place) -> SiteModel:
    """The model with one parameter as the user gave it."""
    if remedy := parameter_keys(model)[key]:
        raise place.error(f"{model} has no {key} to set. {remedy}")
    if key in model.settings:
        raise place.error(f"the model string gives the {key} too. Keep one of the two.")
    if key == "exchange_rates":
        setting = _exchange_setting(model, given, place)
    elif key == "frequencies":
        setting = place.setting(given, tuple(model.alphabet.states), domain="simplex")
    elif key == "class_weights":
        setting = place.setting(given, model.class_labels, domain="simplex")
    elif key == "class_rates":
        setting = relative(place.setting(given, model.class_labels, domain="nonnegative"), place)
    else:
        setting = place.setting(given, domain="positive" if key == "gamma_shape" else "probability")
        if key == "invariant_proportion" and setting.value == 1:
            raise place.error("must be below 1, or no site could change.")
    return replace(model, settings={**model.settings, key: setting})


def relative(setting: Setting, place: Place) -> Setting:
    """Values that matter only in proportion, made to sum to 1."""
    if setting.value is None:
        return setting
    if not setting.value.any():
        raise place.error("needs a value above 0.")
    value = setting.value / setting.value.max()
    return replace(setting, value=value / value.sum())


def _exchange_setting(model: SiteModel, given: Any, place: Place) -> Setting:
    """Values are given for every pair, and a prior for the groups that share a rate."""
    first = np.unique(model.ties, return_index=True)[1]
    values, prior = given, None
    if is_estimated(given, model.pair_labels):
        values = {key: value for key, value in given.items() if key != "prior"}
        prior = place.setting(
            {"prior": given.get("prior")}, [model.pair_labels[pair] for pair in first]
        ).prior
    setting = replace(place.setting(values, model.pair_labels, domain="nonnegative"), prior=prior)
    if setting.value is None:
        return setting
    rates: Floats = setting.value[first]
    for pair in np.flatnonzero(~np.isclose(rates[model.ties], setting.value, rtol=1e-6, atol=0)):
        labels = model.pair_labels[first[model.ties[pair]]], model.pair_labels[pair]
        raise place.error(
            f"{model.family} has one rate for {labels[0]} and {labels[1]}. Make them equal, or use GTR."
        )
    return relative(replace(setting, value=rates), place)
