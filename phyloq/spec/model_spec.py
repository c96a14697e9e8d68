"""A whole model: its sections, and the keys that belong to no one model."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from phyloq.core.errors import InputError
from phyloq.core.settings import Setting
from phyloq.core.spelling import did_you_mean
from phyloq.io.numbers import PLAIN_NUMBER
from phyloq.spec.place import Place, is_estimated
from phyloq.spec.section import Given, Inputs, Plan, Section, Struct, doc

SECTIONS = ("sequence", "discrete", "continuous", "qt", "clock")
TRAIT_SECTIONS = ("discrete", "continuous")
TRAIT_MODELS = ("ER", "ARD", "BM", "OU")
"""The model strings that cannot describe sequences."""
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


class TreeSpec(Struct):
    """Branch lengths, or with a clock the law of the node times."""

    branch_lengths: Annotated[Given, doc("`{prior: ...}` for free branch lengths under MCMC.")] = None
    prior: Annotated[
        Given, doc("With a clock under MCMC, `{model: coalescent | exponential | birth-death}`.")
    ] = None
    root: Annotated[
        Literal["keep"] | None,
        doc("`keep` says that the root of `-t` is meant, even if it has three branches."),
    ] = None


class McmcSpec(Struct):
    """How long the sampler runs. The options of the same names override these."""

    chains: Annotated[int, doc("Independent chains.", ge=1, le=1024)] = 4
    target_ess: Annotated[
        Annotated[float, doc("", ge=1)] | None, doc("The effective sample size to reach. Default: 400.")
    ] = None
    draws: Annotated[Annotated[int, doc("", ge=1)] | None, doc("Kept draws for each chain.")] = None
    max_time: Annotated[str, doc("A limit for each invocation, in `s`, `m`, `h` or `d`.")] = "12h"
    prior_only: Annotated[bool, doc("Sample the prior, ignoring the data.")] = False

    @property
    def max_seconds(self) -> float:
        """NaN if it cannot be read."""
        match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(s|m|min|h|d)", self.max_time.strip())
        return float(match[1]) * _SECONDS[match[2]] if match else np.nan


def section_class(name: str) -> type[Section]:
    return import_module(f"phyloq.spec.{name}").Spec


@dataclass(frozen=True, eq=False)
class ModelSpec:
    sections: dict[str, Section]
    tree: TreeSpec
    method: str | None
    mcmc: McmcSpec
    place: Place
    raw: dict[str, Any]
    name: str = ""
    """The column, where it is one of several that are fitted separately."""

    @classmethod
    def from_raw(cls, raw: Any, place: Place, name: str = "") -> "ModelSpec":
        keys = (*SECTIONS, "tree", "method", "mcmc")
        if isinstance(raw, dict):
            for key in raw:
                if key not in keys:
                    raise place[key].error(f"unknown key. {did_you_mean(key, keys)}")
        if not isinstance(raw, dict) or not raw.keys() & {"sequence", *TRAIT_SECTIONS}:
            raise place.error("a spec needs at least one of the sections sequence, discrete and continuous.")

        def read(key: str, kind: Any) -> Any:
            return place[key].convert({} if raw.get(key) is None else raw[key], kind)

        sections = {key: read(key, section_class(key)) for key in SECTIONS if key in raw}
        for key, section in sections.items():
            if absent := [other for other in section.wraps if other not in sections]:
                raise place[key].error(f"needs a {absent[0]} section beside it.")
        method = place["method"].convert(raw.get("method"), Literal["ml", "mcmc"] | None)
        spec = cls(sections, read("tree", TreeSpec), method, read("mcmc", McmcSpec), place, raw, name)
        if spec.tree.prior is not None and "clock" not in sections:
            raise place["tree"]["prior"].error("applies to a time tree. Add a clock section, or remove it.")
        if spec.tree.branch_lengths is not None and "clock" in sections:
            raise place["tree"]["branch_lengths"].error("a clock sets the lengths. Use tree.prior instead.")
        spec.branch_lengths()
        return spec.with_limits(place["mcmc"]["max_time"])

    def with_limits(self, place: Place, **limits: Any) -> "ModelSpec":
        """The spec with the `mcmc` keys that options override."""
        mcmc = msgspec.structs.replace(self.mcmc, **{key: x for key, x in limits.items() if x is not None})
        if np.isnan(mcmc.max_seconds):
            raise place.error(f"{mcmc.max_time!r} is not a time. Give its unit, as in 30s, 90m, 12h or 2d.")
        return replace(self, mcmc=mcmc)

    def branch_lengths(self) -> Setting:
        given, place = self.tree.branch_lengths, self.place["tree"]["branch_lengths"]
        if given is not None and (not is_estimated(given) or "start" in given):
            raise place.error("takes only a prior. Give lengths with -t, and keep them with --fix-lengths.")
        return place.setting(given, domain="positive")

    def uses(self, kind: str) -> bool:
        return any(kind in section.uses for section in self.sections.values())

    def meaning(self) -> dict[str, Any]:
        """Plain data for each key but `mcmc`, which is equal for specs that differ only in spelling."""
        sections = {name: section.canonical(self.place[name]) for name, section in self.sections.items()}
        return with_numbers(msgspec.to_builtins(sections | {"tree": self.tree, "method": self.method}))

    def plan(self, inputs: Inputs) -> dict[str, Plan]:
        """A plan for each section that no other wraps."""
        wrapped = {name for section in self.sections.values() for name in section.wraps}
        return {
            name: section.plan(self.place[name], inputs, self)
            for name, section in self.sections.items()
            if name not in wrapped
        }


def is_spec(model: str | Mapping[str, Any]) -> bool:
    """Whether `-m` gives a spec, perhaps through a pipe, rather than a model string."""
    if not isinstance(model, str) or model.startswith(("/dev/", "/proc/self/fd/")):
        return True
    return model.lower().endswith((".yaml", ".yml", ".json"))


def read_spec(model: str | Mapping[str, Any], free: bool = False) -> ModelSpec:
    if isinstance(model, str):
        from phyloq.spec.yaml_reader import read_yaml

        raw, lines = read_yaml(Path(model))
        return ModelSpec.from_raw(raw, Place(Path(model), lines, free=free))
    return ModelSpec.from_raw(_as_text(model), Place(free=free))


def specs_from_string(
    text: str,
    names: Sequence[str],
    columns: Sequence[str] = (),
    states: Sequence[str] = (),
    free: bool = False,
) -> list[ModelSpec]:
    """The model that a string gives in the first named section to know it, or one for each column."""
    for name in names:
        if found := section_class(name).from_string(text, columns, states):
            labels = columns if len(found) > 1 else [""]
            return [
                ModelSpec.from_raw({name: _as_text(raw)}, Place(free=free), label)
                for raw, label in zip(found, labels, strict=True)
            ]
    if os.path.lexists(text):
        raise InputError(f"-m {text} is not a model string. If it is a spec, end its name in .yaml.")
    if "sequence" in names:  # That section can say which of its models is nearest.
        return [ModelSpec.from_raw({"sequence": {"model": text}}, Place(free=free))]
    raise InputError(
        f"-m {text} is not a model for these inputs. Use ER, SYM or ARD for discrete traits, BM or OU for "
        "continuous ones, a string such as GTR+G4 with an alignment, or a spec whose name ends in .yaml."
    )


def with_numbers(value: Any, but: str | None = None) -> Any:
    """A raw value with numbers in place of their text, except under the key `but`. 01 may be a state."""
    if isinstance(value, dict):
        return {key: item if key == but else with_numbers(item, but) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_numbers(item, but) for item in value]
    is_number = isinstance(value, str) and PLAIN_NUMBER.fullmatch(value) and not re.match(r"0\d", value)
    return float(value) if is_number else value


def _as_text(value: Any) -> Any:
    """Python data in the form that the YAML reader gives."""
    if isinstance(value, Mapping):
        return {str(key): _as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [_as_text(item) for item in value]
    return None if value is None else str(value)
