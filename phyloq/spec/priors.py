"""Priors as a spec writes them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.errors import InputError
from phyloq.core.settings import Prior
from phyloq.core.spelling import did_you_mean

ARGUMENTS = {
    "normal": ("mean", "sd"),
    "lognormal": ("log_mean", "log_sd"),
    "exponential": ("rate",),
    "gamma": ("shape", "rate"),
    "inverse_gamma": ("shape", "scale"),
    "beta": ("alpha", "beta"),
    "uniform": ("lower", "upper"),
    "log_uniform": ("lower", "upper"),
    "student_t": ("degrees", "location", "scale"),
    "cauchy": ("location", "scale"),
    "laplace": ("location", "scale"),
    "dirichlet": ("concentration",),
    "gamma_dirichlet": ("shape", "rate", "concentration"),
    "lkj": ("concentration", "shape", "rate"),
}
_JOINT = ("dirichlet", "gamma_dirichlet", "lkj")
_OPTIONAL = {"gamma_dirichlet": ("concentration",), "lkj": ("shape", "rate")}
_INVERSE_OF_RATE = {"exponential": "mean", "gamma": "scale", "gamma_dirichlet": "scale", "lkj": "scale"}
_SHARED_BY_ELEMENTS = {"gamma_dirichlet": ("shape", "rate"), "lkj": ("concentration",)}


def read_prior(written: Any, size: int | None = None) -> Prior:
    """Check a prior for a parameter of `size` elements. The caller adds the place to an error."""
    if not isinstance(written, Mapping) or "distribution" not in written:
        raise InputError("a prior needs a distribution, as in {distribution: gamma, shape: 1, rate: 2}.")
    name = str(written["distribution"]).lower().replace("-", "_")
    if name not in ARGUMENTS:
        raise InputError(f"unknown distribution '{written['distribution']}'. {did_you_mean(name, ARGUMENTS)}")
    inverse = _INVERSE_OF_RATE.get(name)
    allowed = [*ARGUMENTS[name], *filter(None, [inverse]), *(() if name in _JOINT else ("lower", "upper"))]
    arguments = {}
    for key, value in written.items():
        if key not in (*allowed, "distribution"):
            raise InputError(
                f"a {name} prior has no argument '{key}'. {did_you_mean(str(key), dict.fromkeys(allowed))}"
            )
        if key != "distribution":
            arguments[key] = _read_argument(name, key, value, size)
    if inverse in arguments:
        if "rate" in arguments:
            raise InputError(f"a {name} prior takes 'rate' or '{inverse}'; remove one of them.")
        arguments["rate"] = 1 / arguments.pop(inverse)
    for key in ARGUMENTS[name]:
        if key not in arguments and key not in _OPTIONAL.get(name, ()):
            raise InputError(f"a {name} prior needs '{key}'; add it.")
    if len({np.size(value) for value in arguments.values()} - {1}) > 1:
        raise InputError(
            f"the lists in this {name} prior differ in length; give one number for each element."
        )
    if np.any(arguments.get("lower", -np.inf) >= arguments.get("upper", np.inf)):
        raise InputError(f"a {name} prior's 'lower' must be below its 'upper'.")
    return Prior(name, arguments)


def _read_argument(name: str, key: str, value: Any, size: int | None) -> float | Floats:
    place = f"'{key}' of a {name} prior"
    try:
        numbers = np.array([float(str(x)) for x in (value if isinstance(value, list) and value else [value])])
    except ValueError:
        raise InputError(f"{place} must be a number or a list of numbers, not {value!r}.") from None
    signed = key in ("log_mean", "location", "lower", "upper") or (name, key) == ("normal", "mean")
    if not np.isfinite(numbers).all():
        raise InputError(f"{place} must be finite.")
    if (name == "log_uniform" or not signed) and numbers.min() <= 0:
        raise InputError(f"{place} must be above 0.")
    if len(numbers) == 1:
        return float(numbers[0])
    if ("rate" if key == "scale" else key) in _SHARED_BY_ELEMENTS.get(name, ()):
        raise InputError(f"{place} must be one number.")
    size = size and (math.isqrt(size) if name == "lkj" else size)
    if size and len(numbers) != size:
        raise InputError(
            f"{place} has {len(numbers)} numbers for {size} elements; give one, or one for each."
        )
    return numbers
