"""The `discrete` section: a categorical trait, or two, under any rate matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np

from phyloq.core.arrays import Bools, Floats, Values
from phyloq.core.errors import InputError
from phyloq.core.options import SimulateOptions
from phyloq.core.settings import Setting
from phyloq.core.tree import Tree
from phyloq.io.matrices import matrix_states
from phyloq.io.names import show
from phyloq.models.discrete.gaussian_process import WEIGHTS, GaussianProcess
from phyloq.models.discrete.process import Process, joint_states
from phyloq.models.discrete.regression import EFFECTS
from phyloq.spec.discrete_checks import require_distinct_names, require_one_closed_class, require_possible
from phyloq.spec.discrete_rates import predictor_file, read_rates
from phyloq.spec.place import Place
from phyloq.spec.section import Given, Inputs, Plan, Section, doc

if TYPE_CHECKING:
    from phyloq.models.discrete.component import DiscreteTrait
    from phyloq.spec.model_spec import ModelSpec

MOST_STATES = 1024
MOST_TRACED_STATES = 20
"""With more, MCMC keeps a trace of each entry of Q only if each is a parameter."""


class Spec(Section):
    """A categorical trait, or two on their product space."""

    uses: ClassVar[tuple[str, ...]] = ("traits",)

    column: Annotated[list[str] | None, doc("The trait's column, or two. Default: the table's only one.")] = (
        None
    )
    model: Annotated[
        Literal["ER", "SYM", "ARD", "log-linear", "gp"] | None,
        doc("Default: `log-linear` with predictors, `ARD` with relative rates, otherwise `ER`."),
    ] = None
    states: Annotated[
        Given, doc("All states in order, observed or not. For two columns, a list for each.")
    ] = None
    missing: Annotated[list[str] | None, doc("Cells that mean an unknown state, besides empty and `?`.")] = (
        None
    )
    root: Annotated[
        Given, doc("`equal` (default), `stationary`, `estimate`, or each state's probability.")
    ] = None
    rate: Annotated[Given, doc("Changes per unit of length, with all states weighted equally.")] = None
    relative_rates: Annotated[
        Given, doc("For SYM and ARD, at any scale: a matrix, a matrix file, or a table such as `{A->B: 2}`.")
    ] = None
    forbidden: Annotated[list[str] | None, doc("Transitions that never happen: `A->B`, or `A<->B`.")] = None
    tied: Annotated[list[list[str]] | None, doc("Lists of transitions that share one rate.")] = None
    predictors: Annotated[
        dict[str, Given] | None,
        doc("By name, a matrix file or `{file: pop.csv, as: origin | destination, transform: log}`."),
    ] = None
    coefficients: Annotated[Given, doc("For `log-linear`, the effect of one s.d. of each predictor.")] = None
    random_effects: Annotated[
        Given, doc("`true` adds a normal effect to each log rate. Or their s.d., as a parameter.")
    ] = None
    kernel: Annotated[
        Literal["squared-exponential", "matern52", "matern32"] | None,
        doc("For `gp`. Default: `squared-exponential`."),
    ] = None
    variance: Annotated[Given, doc("For `gp`, the variance of each predictor's curve.")] = None
    length_scale: Annotated[Given, doc("For `gp`, each curve's length scale in s.d. of its predictor.")] = (
        None
    )
    dependence: Annotated[
        Literal["independent", "dependent", "simultaneous"] | None,
        doc("How two traits are linked. Default: `dependent`."),
    ] = None
    shares: Annotated[Given, doc("Of two traits' events, the share of each column alone and of `both`.")] = (
        None
    )
    gradient: Annotated[
        Literal["exact", "approximate"], doc("What steers the sampler. The posterior is exact with either.")
    ] = "exact"

    @classmethod
    def from_string(cls, text: str, columns: Sequence[str], states: Sequence[str]) -> list[dict[str, Any]]:
        if text.upper() not in ("ER", "SYM", "ARD"):
            return []
        return [{"column": column, "model": text.upper()} for column in columns or ["trait"]]

    def plan(self, place: Place, inputs: Inputs, spec: "ModelSpec") -> "DiscretePlan":
        process, allowed = self._read_trait(place, inputs, spec)
        rate = place["rate"].setting(self.rate, domain="positive")
        trees = inputs.trees if len(inputs.trees) > 1 else ()
        approximate = self.gradient == "approximate"
        uses_data = not (spec.mcmc.prior_only or inputs.simulation)
        plan = DiscretePlan(process, allowed, rate, approximate, uses_data, trees)
        plan.has_maximum, plan.depends_on_root = process.has_maximum, process.depends_on_root
        if trees or inputs.options.maps:
            plan.workflow = "discrete"
        return plan

    def _read_trait(self, place: Place, inputs: Inputs, spec: "ModelSpec") -> tuple[Process, Bools]:
        """The model without its overall rate, and the states that each tip allows."""
        traits, allowed = self._read_columns(place, inputs)
        states = joint_states(traits)
        require_distinct_names(place["states"], states)
        rates, rivals, options = read_rates(self, place, traits, inputs)
        options = {
            "column": list(traits) if len(traits) > 1 else next(iter(traits)),
            "states": {name: list(each) for name, each in traits.items()}
            if len(traits) > 1
            else list(states),
            "missing": self.missing,
            **options,
        }
        is_sampled = (inputs.options.method or spec.method) == "mcmc" or not rates.has_maximum
        lists_rates = (
            not is_sampled or len(states) <= MOST_TRACED_STATES or options["model"] in ("SYM", "ARD")
        )
        process = Process(traits, rates, self._read_root(place["root"], states), options, lists_rates, rivals)
        if self.root == "stationary":
            require_one_closed_class(place["root"], process)
        if inputs.simulation is None:
            keeps_lengths = inputs.alignment is None or inputs.options.fix_lengths or "qt" in spec.sections
            for tree in inputs.trees:
                require_possible(
                    place, process, allowed, tree, keeps_lengths and "clock" not in spec.sections
                )
        return process, allowed

    def _read_columns(self, place: Place, inputs: Inputs) -> tuple[dict[str, tuple[str, ...]], Bools]:
        table, simulation = inputs.traits, inputs.simulation or SimulateOptions()
        available = list(simulation.columns or ["trait"]) if table is None else list(table.columns)
        columns = self.column or available[: 1 if len(available) == 1 else 0]
        if len(columns) not in (1, 2) or len(set(columns)) < len(columns):
            raise place["column"].error(
                f"name one column, or two different ones: {', '.join(available[:30])}."
            )
        if len(set(simulation.states)) < len(simulation.states):
            raise InputError("--states names a state twice. Name each once.")
        listed = self.states if isinstance(self.states, Mapping) else dict.fromkeys(columns, self.states)
        for column in listed.keys() - set(columns):
            raise place["states"][column].error(f"is not a modelled column. Use {' or '.join(columns)}.")
        traits, allowed = {}, np.ones((len(inputs.names), 1), bool)
        for column in columns:
            given = place["states"].convert(listed.get(column), list[str] | None)
            if given and len(set(given)) < len(given):
                raise place["states"].error(f"lists {show(max(given, key=given.count))} twice. List it once.")
            if table is None:
                states = tuple(given or self._states_to_simulate(place, simulation))
                cells = np.ones((len(inputs.names), len(states)), bool)
            else:
                states, cells = table.states(column, given, self.missing)
                if not given and table.is_numeric(column) and (table.numbers(column) % 1 > 0).any():
                    raise place["column"].error(
                        f"{show(column)} holds measurements. Use BM or OU, or list its values under 'states'."
                    )
            if not 2 <= len(states) <= MOST_STATES // allowed.shape[1]:
                raise place["states"].error(
                    f"{show(column)} has {len(states)} state(s), but a model needs from 2 to "
                    f"{MOST_STATES:,} in all. List unobserved ones under 'states', or merge rare ones."
                )
            traits[column] = states
            allowed = (allowed[:, :, None] & cells[:, None, :]).reshape(len(cells), -1)
        return traits, allowed

    def _states_to_simulate(self, place: Place, simulation: SimulateOptions) -> Sequence[str]:
        if simulation.states:
            return simulation.states
        for name, given in (self.predictors or {}).items():
            path, predictor = predictor_file(place["predictors"][name], given)
            if predictor.role is None:
                return matrix_states(path)
        if not simulation.defaults:
            raise place["states"].error("say which states to simulate, in the spec or with --states.")
        return "A", "B"

    def _read_root(self, place: Place, states: Sequence[str]) -> str | Floats:
        if self.root is None or isinstance(self.root, str):
            return place.convert(self.root or "equal", Literal["equal", "stationary", "estimate"])
        given = dict.fromkeys(states, "0") | self.root if isinstance(self.root, dict) else self.root
        return place.numbers(given, states, domain="simplex")


@dataclass(eq=False)
class DiscretePlan(Plan):
    process: Process
    allowed: Bools
    rate: Setting
    approximate: bool
    uses_data: bool
    trees: Sequence[Tree] = ()
    """The trees to average over, if there are several."""

    averages_trees = True

    def build(self, tree: Tree, threads: int = 1) -> "DiscreteTrait":
        from phyloq.models.discrete.component import DiscreteTrait
        from phyloq.models.discrete.tree_sample import AveragedTrait

        kind = partial(AveragedTrait, self.trees) if self.trees else DiscreteTrait
        trait = kind(tree, self.allowed, self.process, self.rate, self.approximate)
        if self.uses_data and isinstance(self.process.rates, GaussianProcess):
            return trait.adapted(self.process.rates)
        return trait

    def draw_effects(self, rng: np.random.Generator) -> Values:
        standard = (each for each in self.process.parameters if each.name in (EFFECTS, WEIGHTS))
        return {each.name: rng.standard_normal(len(each.value)) for each in standard}

    def values_behind(self, numbers: Mapping[str, Any]) -> Values:
        return self.process.values_behind(numbers)

    def describe(self) -> str:
        options, process = self.process.options, self.process
        model = " ".join(filter(None, [options.get("dependence"), options["model"]]))
        predictors = f" in {', '.join(options['predictors'])}" if options.get("predictors") else ""
        root = process.root if isinstance(process.root, str) else "given"
        root = "estimated" if root == "estimate" else root
        return f"{model}{predictors} for {process.column}, {len(process.states)} states, {root} root"

    def memory(self, num_tips: int, threads: int) -> int:
        size = len(self.process.states)
        return 8 * (18 * num_tips * (size + 8) + 100 * size * size)
