"""Node calibrations as a spec writes them."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

from phyloq.core.calendar import Calibration
from phyloq.core.spelling import did_you_mean
from phyloq.spec.place import Place
from phyloq.spec.section import Given, Struct, doc

DISTRIBUTIONS = ("normal", "lognormal", "gamma", "exponential", "uniform")


class CalibrationSpec(Struct):
    mrca: Annotated[list[str], doc("Two or more tips, whose most recent common ancestor is meant.")]
    age: Annotated[
        Given, doc("Before the latest sample: a number, `[min, max]`, `{min, max}` or `{prior, offset}`.")
    ] = None
    date: Annotated[Given, doc("In place of an age: a decimal year, or `[earliest, latest]`.")] = None


def read_calibration(
    written: CalibrationSpec, place: Place, names: Sequence[str], present: float | None
) -> Calibration:
    from phyloq.io.matching import find_tips

    with place["mrca"].blamed():
        tips = tuple(find_tips(names, written.mrca, "It"))
    if len(tips) < 2:
        raise place["mrca"].error("needs at least two tips. Date a single tip in the table instead.")
    if (written.age is None) == (written.date is None):
        raise place.error("needs one of the keys age and date.")
    if written.age is None:
        if present is None:
            raise place["date"].error("needs tips with calendar dates. Give an age instead.")
        earliest, latest = _range(written.date, place["date"])
        return _bounded(tips, present - latest, present - earliest, place["date"])
    if isinstance(written.age, Mapping) and written.age.keys() & {"prior", "distribution"}:
        return _distributed(tips, written.age, place["age"])
    return _bounded(tips, *_range(written.age, place["age"]), place["age"])


def _range(given: Given, place: Place) -> tuple[float, float]:
    if isinstance(given, Mapping):
        for key in given.keys() - {"min", "max"}:
            raise place[key].error(f"unknown key. {did_you_mean(key, ['min', 'max', 'prior'])}")
        low = place["min"].number(given["min"]) if "min" in given else -math.inf
        high = place["max"].number(given["max"]) if "max" in given else math.inf
    else:
        low, high = place.numbers(given, ["min", "max"]).tolist()
    if low > high:
        raise place.error(f"runs from {low:g} down to {high:g}. Put the smaller number first.")
    return low, high


def _bounded(tips: tuple[int, ...], youngest: float, oldest: float, place: Place) -> Calibration:
    if oldest <= 0:
        raise place.error("an ancestor must be older than the latest sample. Correct it.")
    if math.isinf(oldest - youngest):
        return Calibration(tips, youngest, oldest, 0.0, math.inf)
    return Calibration(tips, youngest, oldest, (youngest + oldest) / 2, (oldest - youngest) ** 2 / 12)


def _distributed(tips: tuple[int, ...], given: Mapping[str, Given], place: Place) -> Calibration:
    written = dict(given)
    if "prior" in written:
        for key in written.keys() - {"prior", "offset"}:
            raise place[key].error(f"unknown key. {did_you_mean(key, ['prior', 'offset'])}")
        inner = written.pop("prior")
        written |= inner if isinstance(inner, Mapping) else {}
    offset = place["offset"].number(written.pop("offset", 0))
    prior = place.setting({"prior": written}).prior
    assert prior is not None
    if prior.distribution not in DISTRIBUTIONS:
        raise place.error(f"cannot have a {prior.distribution} prior. Use one of {', '.join(DISTRIBUTIONS)}.")
    arguments = {key: float(value) for key, value in prior.arguments.items()}
    lower, upper = max(arguments.get("lower", 0.0), 0.0), arguments.get("upper", math.inf)
    match prior.distribution:
        case "uniform":
            return _bounded(tips, offset + lower, offset + upper, place)
        case "normal":
            mean, variance = arguments["mean"], arguments["sd"] ** 2
        case "lognormal":
            mean = math.exp(min(arguments["log_mean"], 100.0))
            variance = (mean * arguments["log_sd"]) ** 2
        case _:
            mean = arguments.get("shape", 1.0) / arguments["rate"]
            variance = mean / arguments["rate"]
    mean = offset + min(max(mean, lower), upper)
    if mean <= 0 or upper <= lower:
        raise place.error("an ancestor must be older than the latest sample. Correct the prior.")
    return Calibration(tips, offset + lower, offset + upper, mean, variance, prior, offset)
