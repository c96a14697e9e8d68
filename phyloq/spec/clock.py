"""The `clock` section, and `tree.prior`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from phyloq.core.calendar import Calendar
from phyloq.core.errors import InputError
from phyloq.core.options import SimulateOptions
from phyloq.core.settings import Setting
from phyloq.core.tree import Tree
from phyloq.models.clock.setup import Setup, Start
from phyloq.spec.calibrations import CalibrationSpec, read_calibration
from phyloq.spec.model_spec import TRAIT_SECTIONS, ModelSpec, with_numbers
from phyloq.spec.place import Domain, Place
from phyloq.spec.section import Given, Inputs, Plan, Section, SimulatedBranches, Struct, doc

if TYPE_CHECKING:
    from phyloq.models.clock.provider import StrictClock
    from phyloq.search.dating.preparation import Prepared

_PRIOR_PARAMETERS: dict[str, dict[str, Domain]] = {
    "coalescent": {"population_size": "positive"},
    "exponential": {"population_size": "positive", "growth_rate": "real"},
    "birth-death": {"growth_rate": "real", "death_rate": "nonnegative", "sampling_proportion": "probability"},
}
EXTREME_RATE, MOST_SUBSTITUTIONS = 1e20, 100.0
DEFAULT_RATE, DEFAULT_DISPERSION = 1e-3, 1e-3


class TreePriorSpec(Struct):
    model: Annotated[
        Literal["coalescent", "exponential", "birth-death"], doc("The law of the node ages.")
    ] = "coalescent"
    population_size: Annotated[Given, doc("The mean time for two lineages to meet, at the present.")] = None
    growth_rate: Annotated[Given, doc("Of the population; or the birth rate less the death rate.")] = None
    death_rate: Annotated[Given, doc("Lineages that end, sampled or not, per unit of time.")] = None
    sampling_proportion: Annotated[
        Given, doc("Of the deaths, if the tips' dates differ; otherwise of the living lineages.")
    ] = None


class Spec(Section):
    """A molecular clock, which turns the tree into a time tree."""

    uses = ("traits",)

    model: Annotated[Literal["strict", "relaxed"], doc("Whether the rate varies along branches.")] = "strict"
    dates: Annotated[str | None, doc("The table's column of tip dates. Default: all are at age 0.")] = None
    date_format: Annotated[
        Literal["year", "decimal", "age"] | None, doc("How to read plain numbers. Default: from the column.")
    ] = None
    rate: Annotated[Given, doc("Substitutions per site and unit of time.")] = None
    dispersion: Annotated[
        Given, doc("Under a relaxed clock, the variance of a branch's length over its mean.")
    ] = None
    calibrations: Annotated[Given, doc("A list of `{mrca: [tip, tip], age: ...}`.")] = None
    polytomies: Annotated[
        Literal["resolve", "keep"], doc("Collapse branches without a change and resolve by date, or not.")
    ] = "resolve"
    outliers: Annotated[
        Literal["undate", "keep"], doc("Whether dates far off the clock are estimated afresh, or trusted.")
    ] = "undate"
    bias_correction: Annotated[bool, doc("Under ML, correct the rate and the dispersion for bias.")] = True

    def plan(self, place: Place, inputs: Inputs, spec: ModelSpec) -> "ClockPlan":
        if self.dispersion is not None and self.model == "strict":
            raise place["dispersion"].error("belongs to a relaxed clock. Add `model: relaxed`, or remove it.")
        if "qt" in spec.sections:
            raise place.error("a qt model keeps the tree's lengths. Date the tree in a run of its own.")
        if "sequence" not in spec.sections and not inputs.simulation:
            raise place.error("needs a sequence section and an alignment to date the tree by.")
        if inputs.traits is not None and self.dates is None and not spec.sections.keys() & TRAIT_SECTIONS:
            columns = ", ".join(list(inputs.traits.columns)[:30])
            raise place.error(f"does not use the table. Name its column of dates with `dates`: {columns}.")
        tree_prior, tree_settings = _read_tree_prior(spec)
        setup = Setup(
            self._calendar(place, inputs),
            self.model == "relaxed",
            place["rate"].setting(self.rate, domain="positive"),
            place["dispersion"].setting(self.dispersion, domain="positive"),
            tree_prior,
            tree_settings,
            self._options(spec.raw["clock"] or {}),
        )
        if inputs.simulation:
            setup = _for_simulation(setup, place, inputs.simulation.defaults)
            if spec.tree.prior is not None:
                setup = replace(
                    setup, written={**setup.written, "tree": {"prior": with_numbers(spec.tree.prior)}}
                )
        else:
            _check_rate(setup, place["rate"])
            _require_time_scale(setup, place, (inputs.options.method or spec.method) == "mcmc", inputs)
        return ClockPlan(self, setup)

    def _options(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        """The keys that were written, other than the parameters, as they are to be written again."""
        options = {key: getattr(self, key) for key in ("model", *raw) if key not in ("rate", "dispersion")}
        if isinstance(self.calibrations, list):
            options["calibrations"] = with_numbers(self.calibrations, but="mrca")
        return options

    def _calendar(self, place: Place, inputs: Inputs) -> Calendar:
        calendar = Calendar.contemporary(len(inputs.names))
        if inputs.simulation:
            return calendar
        if self.dates is not None:
            if inputs.traits is None:
                raise place["dates"].error("names a column, but there is no table. Give one with --traits.")
            with place["dates"].blamed():
                earliest, latest = inputs.traits.dates(self.dates, self.date_format)
            if np.isnan(latest).all():
                raise place["dates"].error(f"the column {self.dates!r} has no dates. Fill it in.")
            present = 0.0 if self.date_format == "age" else float(np.nanmax(latest))
            youngest = np.nan_to_num(present - latest, nan=-np.inf)
            oldest = np.nan_to_num(present - earliest, nan=np.inf)
            calendar = Calendar(youngest, oldest, None if self.date_format == "age" else present)
        elif self.date_format is not None:
            raise place["date_format"].error("needs `dates`, the column that it describes.")
        here = place["calibrations"]
        listed = here.convert(self.calibrations or [], list[CalibrationSpec])
        calibrations = tuple(
            read_calibration(written, here[index], inputs.names, calendar.present)
            for index, written in enumerate(listed)
        )
        return replace(calendar, calibrations=calibrations)

    def random_tree(self, spec: ModelSpec, options: SimulateOptions, rng: np.random.Generator) -> Tree | None:
        if spec.tree.prior is None:
            return None
        from phyloq.models.clock.simulation import draw_tree

        (model, settings), place = _read_tree_prior(spec), spec.place["tree"]["prior"]
        values = {}
        for key, setting in settings.items():
            if setting.value is None:
                raise place[key].error(
                    "needs a value to draw a tree with. Give one, or give the tree with -t."
                )
            values[key] = float(setting.value[0])
        assert options.taxa is not None
        serial = self.dates is not None
        with place.blamed():
            return draw_tree(model, values, options.taxa, serial, options.sampling_span, rng)


def _read_tree_prior(spec: ModelSpec) -> tuple[str, Mapping[str, Setting]]:
    place, given = spec.place["tree"]["prior"], spec.tree.prior or {}
    written = place.convert({"model": given} if isinstance(given, str) else given, TreePriorSpec)
    domains = _PRIOR_PARAMETERS[written.model]
    for key in written.__struct_fields__[1:]:
        if getattr(written, key) is not None and key not in domains:
            raise place[key].error(f"the {written.model} prior has only {', '.join(domains)}. Remove it.")
    settings = {key: place[key].setting(getattr(written, key), domain=domains[key]) for key in domains}
    proportion = settings.get("sampling_proportion", Setting()).value
    if proportion is not None and proportion[0] == 0:
        raise place["sampling_proportion"].error("must be above 0.")
    return written.model, settings


def _check_rate(setup: Setup, place: Place) -> None:
    if setup.rate.value is None:
        return
    rate, span = setup.rate.value[0], setup.calendar.youngest.max() - setup.calendar.oldest.min()
    if not 1 / EXTREME_RATE < rate < EXTREME_RATE or rate * span > MOST_SUBSTITUTIONS:
        raise place.error(
            f"{rate:g} is out of range. Give substitutions per site in the dates' unit of time."
        )


def _require_time_scale(setup: Setup, place: Place, sampling: bool, inputs: Inputs) -> None:
    calendar = setup.calendar
    from_tips = calendar.is_serial and calendar.dated.sum() > 2
    from_rate = setup.rate.fixed or (sampling and setup.rate.prior is not None)
    if from_tips or from_rate or calendar.is_calibrated or inputs.options.fix_lengths:
        return
    cause = (
        "the tips have no dates" if "dates" not in setup.written else "no tip is certainly older than another"
    )
    cause = "two dated tips are too few" if calendar.is_serial else cause
    cause += " and the calibrations bound the ages on one side only" * bool(calendar.calibrations)
    remedy = (
        "Give tip dates that differ, a calibration, or a rate (with --method mcmc, a prior on it will do)."
    )
    raise place.error(f"nothing sets the time scale, since {cause}. {remedy}")


def _for_simulation(setup: Setup, place: Place, defaults: bool) -> Setup:
    def valued(setting: Setting, key: str, default: float) -> Setting:
        if setting.value is None and not defaults:
            raise place[key].error("needs a value to simulate with. Give one, or use --defaults.")
        return Setting(np.array([default])) if setting.value is None else setting

    dispersion = valued(setup.dispersion, "dispersion", DEFAULT_DISPERSION) if setup.relaxed else Setting()
    return replace(setup, rate=valued(setup.rate, "rate", DEFAULT_RATE), dispersion=dispersion)


@dataclass(eq=False)
class ClockPlan(Plan):
    section: Spec
    setup: Setup
    start: Start | None = None
    prepared: "Prepared | None" = None
    """Both are set by the workflow's `prepare`."""

    provides_lengths = True
    workflow = "dating"

    def build(self, tree: Tree, threads: int = 1) -> "StrictClock":
        from phyloq.models.clock.provider import RelaxedClock, StrictClock

        if self.start is None:
            raise InputError("A clock needs one fixed topology. Give one tree with -t, or none.")
        return (RelaxedClock if self.setup.relaxed else StrictClock)(tree, self.setup, self.start)

    def describe(self) -> str:
        calendar = self.setup.calendar
        words: list[str] = [self.section.model]
        words += [f"{calendar.dated.sum():,} dated tips"] * (self.section.dates is not None)
        words += [f"{count} calibration{'s' * (count > 1)}"] if (count := len(calendar.calibrations)) else []
        return ", ".join(words + [f"{self.setup.tree_prior} prior"] * self.setup.sampling)

    def memory(self, num_tips: int, threads: int) -> int:
        return 4000 * num_tips

    def simulate_branches(self, tree: Tree, rng: np.random.Generator) -> SimulatedBranches:
        from phyloq.core.random_trees import LATEST_DATE
        from phyloq.models.clock.simulation import draw_branches

        assert self.setup.rate.value is not None
        rate, dispersion = float(self.setup.rate.value[0]), self.setup.dispersion.value
        present = None if self.section.date_format == "age" else LATEST_DATE
        spec: dict[str, Any] = {**self.setup.written, "rate": rate}
        if dispersion is not None:
            spec["dispersion"] = float(dispersion[0])
        depths = tree.depths()[: tree.num_tips]
        column = self.section.dates or ("date" if np.ptp(depths) > 1e-6 * depths.max() else None)
        if column:
            spec |= {"dates": column, "date_format": "decimal" if present else "age"}
        branches, data = draw_branches(
            tree, rate, spec.get("dispersion"), column, present if column else None, rng
        )
        return SimulatedBranches(branches, data, spec)
