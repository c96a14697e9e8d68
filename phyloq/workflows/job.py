"""One fit: what was asked for, what came of it, and the hooks by which a model steers it.

A plan's `workflow` names a module of this package, which defines any of these:

    prepare(run, job) -> None
        Before the fit, in the order of the sections. It may replace `job.tree`, `job.plans[name]` and
        `job.start`, and add to `job.findings`. The rooting options are applied after the sequence's hook
        and before the others.
    estimate(run, job) -> Fit | None
        In place of the generic ML step, or of MCMC: see `job.method`. None leaves the generic step to do it.
    finish(run, job, fit) -> None
        After the fit and before its findings are gathered and written. It may change `fit`.
    intervals(run, job, fit) -> bool
        Add `--intervals` to `fit.parameters`, and say whether that leaves nothing for the generic step to do.
    extend_batch(rows) -> None
        Add columns to a batch's table. A row is a dict, with `TEST.p_value` for each test if the job ran.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloq.core.arrays import Values
from phyloq.core.findings import Findings
from phyloq.core.tree import Tree
from phyloq.spec.model_spec import ModelSpec
from phyloq.spec.section import Inputs, Plan

if TYPE_CHECKING:
    from phyloq.models.model import Model
    from phyloq.models.parts import Estimate

BASE_MEMORY = 170 << 20
"""Python, NumPy and Numba."""


def hooks(workflows: Iterable[str], name: str) -> Iterator[Callable[..., Any]]:
    for workflow in dict.fromkeys(workflows):
        if hook := getattr(import_module(f"phyloq.workflows.{workflow}"), name, None):
            yield hook


@dataclass(eq=False)
class Job:
    """A checked request. It is plain data: send it to a worker, and `build` the model there."""

    spec: ModelSpec
    inputs: Inputs
    plans: dict[str, Plan]
    method: str
    fix_lengths: bool
    infer_topology: bool
    """Whether `-t` is absent or only a start. An inferred tree has its tips in `inputs.names` order."""
    tree: Tree = None  # type: ignore[assignment]
    """The tree to fit on. Without `-t`, the sequence's `prepare` hook sets it."""
    start: Values | None = None
    """Values to climb from, in place of the model's own starts."""
    findings: Findings = field(default_factory=Findings)

    @property
    def depends_on_root(self) -> bool:
        return any(plan.depends_on_root for plan in self.plans.values())

    @property
    def has_clock(self) -> bool:
        return any(plan.provides_lengths for plan in self.plans.values())

    @property
    def workflows(self) -> list[str]:
        return [plan.workflow for plan in self.plans.values() if plan.workflow]

    @property
    def models(self) -> dict[str, str]:
        """Each section's expanded model."""
        return {name: plan.describe() for name, plan in self.plans.items()}

    @property
    def sizes(self) -> dict[str, Any]:
        """The `data` of the JSON result."""
        sizes: dict[str, Any] = {"num_tips": len(self.inputs.names)}
        if alignment := self.inputs.alignment:
            sizes |= {"num_sites": alignment.num_sites, "alphabet": alignment.alphabet.name}
        return sizes | ({"num_trees": len(self.inputs.trees)} if len(self.inputs.trees) > 1 else {})

    def memory(self, threads: int = 1) -> int:
        """The bytes that one process needs, roughly."""
        alignment, num_tips = self.inputs.alignment, len(self.inputs.names)
        data = 0 if alignment is None else 3 * alignment.codes.nbytes
        data += 100 * num_tips * len(self.inputs.trees) + 1000 * num_tips
        return BASE_MEMORY + data + sum(plan.memory(num_tips, threads) for plan in self.plans.values())

    def build(self, threads: int = 1, tree: Tree | None = None) -> "Model":
        from phyloq.models.branches import FixedBranches, FreeBranches
        from phyloq.models.model import Model

        tree = tree or self.tree
        clocks = [plan.build(tree, threads) for plan in self.plans.values() if plan.provides_lengths]
        if clocks:
            provider = clocks[0]
        elif self.fix_lengths or self.inputs.alignment is None:
            provider = FixedBranches(tree)
        else:
            num_sites = self.inputs.alignment.num_sites
            provider = FreeBranches(tree, num_sites, not self.depends_on_root, self.spec.branch_lengths())
        plans = [plan for plan in self.plans.values() if not plan.provides_lengths]
        return Model(provider, [plan.build(provider.tree, threads) for plan in plans])


@dataclass(eq=False)
class Fit:
    model: "Model"
    values: Values
    """The ML estimate, or the draw of highest posterior density."""
    log_likelihood: float
    converged: bool
    parameters: dict[str, dict[str, Any]]
    """As the JSON has them: each has `estimate`, and perhaps `lower`, `upper` and more."""
    tree: Tree
    """The tree to write. It is numbered as the model's, and its labels are the branches' support."""
    draws: Sequence[Values] = ()
    findings: Findings = field(default_factory=Findings)

    @classmethod
    def from_estimate(cls, model: "Model", estimate: "Estimate") -> "Fit":
        parameters: dict[str, dict[str, Any]] = {
            name: {"estimate": value} for name, value in model.summarise(estimate.values).items()
        }
        for parameter in model.parameters:
            if parameter.fixed and parameter.reported and not parameter.counted:
                for name in parameters.keys() & parameter.element_names:
                    parameters[name]["fixed"] = True
        for name in parameters.keys() & {*estimate.at_bound, *_vanishing(model, estimate)}:
            parameters[name]["at_bound"] = True
        tree = model.fitted_tree(estimate.values)
        return cls(model, estimate.values, estimate.log_likelihood, estimate.converged, parameters, tree)


def _vanishing(model: "Model", estimate: "Estimate") -> list[str]:
    """The reported numbers, such as entries of Q, that go to 0 with unreported shares that are at 0."""
    from phyloq.models.transforms import Simplex

    at_zero = {
        each.name: np.isin(each.element_names, estimate.at_bound) & (estimate.values[each.name] < 0.5)
        for each in model.parameters
        if isinstance(each.transform, Simplex) and not each.reported
    }
    if not any(flags.any() for flags in at_zero.values()):
        return []

    def numbers(share: float) -> dict[str, float]:
        moved = {name: np.where(flags, share, estimate.values[name]) for name, flags in at_zero.items()}
        return model.summarise(estimate.values | moved)

    smaller = numbers(1e-12)
    return [name for name, number in numbers(1e-9).items() if number > 100 * abs(smaller[name])]
