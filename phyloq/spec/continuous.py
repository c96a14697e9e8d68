"""The `continuous` section: numeric traits under Brownian motion or the Ornstein-Uhlenbeck process."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.errors import InputError
from phyloq.core.settings import Setting
from phyloq.core.spelling import did_you_mean
from phyloq.core.tree import Tree
from phyloq.io.names import listing, show
from phyloq.models.continuous.design import Design
from phyloq.models.continuous.regimes import MappedRegimes
from phyloq.spec.continuous_tips import with_errors, with_regimes
from phyloq.spec.place import Place
from phyloq.spec.section import Given, Inputs, Plan, Section, doc

if TYPE_CHECKING:
    from phyloq.models.continuous.component import Continuous
    from phyloq.spec.model_spec import ModelSpec

_ROOTS = {"BM": ("estimate", "integrated"), "OU": ("optimum", "estimate", "stationary", "conjugate")}
_UNSEEN = {"BM": "integrated", "OU": "stationary"}
_SIGNED = ("normal", "student_t", "cauchy", "laplace")
_POSITIVE = ("lognormal", "exponential", "gamma", "inverse_gamma", "log_uniform", "uniform")


class Spec(Section):
    """Numeric traits that evolve together, as dX = drift (X - optimum) dt + noise."""

    uses: ClassVar[tuple[str, ...]] = ("traits",)

    columns: Annotated[list[str] | None, doc("The traits. Needed unless the table has only one.")] = None
    model: Annotated[Literal["BM", "OU"], doc("Brownian motion, or Ornstein-Uhlenbeck.")] = "BM"
    drift_form: Annotated[
        Literal["general", "orthogonal", "symmetric", "diagonal"] | None,
        doc("The drifts to choose among. Default: general."),
    ] = None
    drift: Annotated[Given, doc("A stable matrix, with the affected trait as its row.")] = None
    optimum: Annotated[Given, doc("A value for each trait; with regimes, a row for each regime.")] = None
    diffusion: Annotated[Given, doc("The noise's covariance matrix per unit of time.")] = None
    root: Annotated[
        Given,
        doc("`optimum`, `estimate`, `stationary`, `conjugate`, `integrated`, or a value for each trait."),
    ] = None
    regimes: Annotated[Given, doc("Where each optimum holds: `{column: NAME}` or `{simmap: FILE}`.")] = None
    measurement_error: Annotated[
        Given, doc("`estimate`, a standard error for each trait, or `{columns: [...]}` of them for each tip.")
    ] = None
    standardize: Annotated[
        bool,
        doc("State priors, and the orthogonal and symmetric forms, for traits of mean 0 and variance 1."),
    ] = False

    @classmethod
    def from_string(cls, text: str, columns: Sequence[str], states: Sequence[str]) -> list[dict[str, Any]]:
        return [{"model": text.upper(), "columns": list(columns) or None}] if text.upper() in _ROOTS else []

    def plan(self, place: Place, inputs: Inputs, spec: "ModelSpec") -> "ContinuousPlan":
        for key in ("drift_form", "drift", "optimum", "regimes"):
            if self.model == "BM" and getattr(self, key) is not None:
                raise place[key].error("has no meaning under Brownian motion. Remove it, or write model: OU.")
        columns = self._columns(place["columns"], inputs)
        held = inputs.alignment is None or inputs.options.fix_lengths or "qt" in spec.sections
        fixed_lengths = held and "clock" not in spec.sections
        design = Design(
            columns,
            _values(place["columns"], inputs, columns),
            self.model,
            self.drift_form or "general",
            standardize=self.standardize,
            thorough=(inputs.options.method or spec.method) != "mcmc",
        )
        design = with_regimes(design, self.regimes, place["regimes"], inputs)
        design = with_errors(design, self.measurement_error, place["measurement_error"], inputs)
        root, root_setting = self._root(place["root"], columns, fixed_lengths, inputs.simulation is not None)
        rows = (design.regimes.names, columns) if design.regimes else (columns, None)
        settings = {
            "drift": _drift(place["drift"], self.drift, columns, design.drift_form),
            "optimum": place["optimum"].setting(self.optimum, *rows),
            "diffusion": _diffusion(place["diffusion"], self.diffusion, columns),
            "root": root_setting,
        }
        for key in "optimum", "root":
            _require_prior(
                place[key], settings[key], (*_SIGNED, *(["uniform"] if self.standardize else _POSITIVE))
            )
        design = replace(design, root=root, settings=settings | dict(design.settings))
        if not inputs.simulation:
            _require_variation(place, design)
        plan = ContinuousPlan(design, fixed_lengths and not inputs.simulation)
        if inputs.tree is not None:
            plan.design_on(inputs.tree)
        return plan

    def _columns(self, place: Place, inputs: Inputs) -> tuple[str, ...]:
        columns = tuple(self.columns or (inputs.simulation or inputs.options).columns)
        if not columns and inputs.simulation:
            size = len(self.diffusion) if isinstance(self.diffusion, list) else 1
            return ("trait",) if size == 1 else tuple(f"trait{index + 1}" for index in range(size))
        offered = list(inputs.traits.columns) if inputs.traits else []
        if not inputs.simulation and not offered:
            raise place.error("continuous traits need a table. Give one with --traits.")
        if not columns and len(offered) > 1:
            raise place.error(f"say which to model, from {listing(offered, limit=20)}.")
        if repeated := [column for column in columns if columns.count(column) > 1]:
            raise place.error(f"{show(repeated[0])} is listed twice. List it once.")
        return columns or tuple(offered)

    def _root(
        self, place: Place, columns: tuple[str, ...], fixed_lengths: bool, simulating: bool
    ) -> tuple[str, Setting]:
        """With free node times, a root that could sit on a tip's value makes the likelihood unbounded."""
        choices, unseen = _ROOTS[self.model], _UNSEEN[self.model]
        name = (choices[0] if fixed_lengths else unseen) if self.root is None else self.root
        if isinstance(name, str) and name[:1].isalpha():
            if name not in choices:
                raise place.error(f"{self.model} has no root {show(name)}. {did_you_mean(name, choices)}")
            root, setting = "value" if name == "estimate" else name, Setting()
        else:
            root, setting = "value", place.setting(name, columns)
        if fixed_lengths or simulating or setting.fixed or root not in ("value", "optimum"):
            return root, setting
        if place.free:
            return unseen, Setting()
        raise place.error(
            f"an estimated root has no maximum when branch lengths are estimated too. Write root: {unseen}."
        )


def _values(place: Place, inputs: Inputs, columns: tuple[str, ...]) -> Floats:
    if inputs.simulation or inputs.traits is None:
        return np.full((len(inputs.names), len(columns)), np.nan)
    values = np.column_stack([inputs.traits.numbers(column) for column in columns])
    for column, seen in zip(columns, values.T, strict=True):
        if np.isnan(seen).all():
            raise place.error(f"column {show(column)} has no values for these tips. Leave it out.")
    return values


def _require_prior(place: Place, setting: Setting, allowed: Sequence[str], remedy: str = "") -> None:
    if setting.prior and setting.prior.distribution not in allowed:
        choices = ", ".join(allowed)
        raise place["prior"].error(
            f"cannot be {setting.prior.distribution} here. Choose from {choices}.{remedy}"
        )


def _drift(place: Place, given: Given, columns: tuple[str, ...], form: str) -> Setting:
    setting = place.setting(given, columns, columns)
    if setting.value is not None:
        slowest = np.linalg.eigvals(setting.value.reshape(len(columns), -1)).real.max()
        if slowest >= 0:
            raise place.error(
                f"is not stable: an eigenvalue has the real part {slowest:.4g}, and all must be below 0. "
                "The drift is minus mvMORPH's alpha; for no pull at all, write model: BM."
            )
    if form == "general":
        _require_prior(place, setting, _SIGNED, " For a prior on the pull, choose another drift_form.")
    else:
        _require_prior(place, setting, ("lkj",) if form == "symmetric" else (*_POSITIVE, *_SIGNED))
    if setting.prior and form != "general":
        size = {"orthogonal": (len(columns) + 1) // 2}.get(form, len(columns))
        if any(np.size(argument) not in (1, size) for argument in setting.prior.arguments.values()):
            raise place["prior"].error(f"acts on {size} rates of pull. Give one number for each argument.")
    return setting


def _diffusion(place: Place, given: Given, columns: tuple[str, ...]) -> Setting:
    setting = place.setting(given, columns, columns)
    _require_prior(place, setting, ("lkj",))
    if setting.value is None:
        return setting
    matrix = setting.value.reshape(len(columns), -1)
    if (matrix.diagonal() <= 0).any():
        raise place.error("needs a variance above 0 for each trait, on its diagonal.")
    correlations = matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    if np.abs(correlations - correlations.T).max() > 1e-6:
        raise place.error("is a covariance matrix, so it must be symmetric.")
    least = np.linalg.eigvalsh(correlations)[0]
    if least < -1e-12:
        raise place.error(
            "is not a covariance matrix: it has a negative eigenvalue. Weaken its correlations."
        )
    ridge = 0.0 if setting.fixed or least > 1e-12 else 1e-11
    return replace(setting, value=(0.5 * (matrix + matrix.T) + ridge * np.diag(matrix.diagonal())).ravel())


def _require_variation(place: Place, design: Design) -> None:
    """Refuse data that a diffusion of 0, in some direction, would fit perfectly."""
    has_floor = design.standard_errors is not None or design.setting("measurement_error").fixed
    if design.setting("diffusion").fixed or (has_floor and not design.exact().any()):
        return
    for column, values in zip(design.columns, design.values.T, strict=True):
        if np.nanmin(values) == np.nanmax(values):
            raise place["columns"].error(
                f"{show(column)} has one value at every tip, so it has no rate. Leave it out."
            )
    complete = design.values[~np.isnan(design.values).any(axis=1)]
    count, size = complete.shape
    if count > size:
        _, strengths, directions = np.linalg.svd(
            (complete - complete.mean(0)) / np.nanstd(design.values, 0), False
        )
        if strengths[-1] < 1e-7 * strengths[0]:
            tied = [
                column
                for column, weight in zip(design.columns, directions[-1], strict=True)
                if abs(weight) > 1e-4
            ]
            raise place["columns"].error(
                f"{listing(tied)} determine one another exactly. Leave one of them out."
            )
    elif len(design.values) <= size and design.thorough:
        raise place["columns"].error(
            f"{len(design.values)} tips are too few for {size} traits. Model fewer, or use --method mcmc."
        )


@dataclass(eq=False)
class ContinuousPlan(Plan):
    design: Design
    fixed_lengths: bool

    def design_on(self, tree: Tree) -> Design:
        """Without the values that only repeat another tip's at no distance from it."""
        design = self.design
        if isinstance(design.regimes, MappedRegimes):  # To refuse a map of another tree.
            design.regimes.paint(tree)
        if not self.fixed_lengths or (tree.lengths[: tree.num_tips] != 0).all():
            return design
        top = np.arange(tree.num_nodes)
        for node in np.flatnonzero(tree.lengths[:-1] == 0)[::-1]:
            top[node] = top[tree.parent[node]]
        values, first = design.values.copy(), dict[tuple[int, int], int]()
        for tip, trait in np.argwhere(design.exact() & (tree.lengths[: tree.num_tips, None] == 0)).tolist():
            other = first.setdefault((top[tip], trait), tip)
            if top[tip] == tree.root and design.root in ("value", "optimum"):
                raise InputError(
                    f"Tip {show(tree.names[tip])} is at no distance from the root, so it would fix the "
                    f"root's value. Write root: {_UNSEEN[design.model]}, or add measurement_error."
                )
            if values[tip, trait] != values[other, trait]:
                raise InputError(
                    f"Tips {show(tree.names[other])} and {show(tree.names[tip])} are at no distance from "
                    f"each other, but differ in {show(design.columns[trait])}. Write measurement_error: "
                    "estimate in a spec, lengthen their branches, or drop one of them."
                )
            values[tip, trait] = values[tip, trait] if other == tip else np.nan
        repeats = np.isnan(values).sum() - np.isnan(design.values).sum()
        note = f"{repeats} trait values repeat those of a tip at no distance, and were counted once."
        return replace(design, values=values, notes=(*design.notes, note)) if repeats else design

    def build(self, tree: Tree, threads: int = 1) -> "Continuous":
        from phyloq.models.continuous.component import Continuous

        return Continuous(self.design_on(tree), tree)

    def describe(self) -> str:
        design = self.design
        drift = "fixed" if design.setting("drift").fixed else design.drift_form
        root = {
            "value": "fixed" if design.setting("root").fixed else "estimated",
            "optimum": "at the optimum",
        }
        details = [f"{drift} drift"] * (design.model == "OU") + [f"root {root.get(design.root, design.root)}"]
        if design.regimes:
            details.append(f"{len(design.regimes.names)} regimes")
        if design.standard_errors is not None or "measurement_error" in design.settings:
            details.append("measurement error")
        return f"{design.model} for {', '.join(design.columns)} ({', '.join(details)})"

    def memory(self, num_tips: int, threads: int) -> int:
        size = len(self.design.columns)
        return num_tips * (64 * size * size + 80 * size + 800) + 4096 * size * size
