"""Branch lengths that are fixed, or free."""

from typing import Any, Self

import numpy as np

from phyloq.core.arrays import Bools, Floats, Values
from phyloq.core.settings import Prior, Setting
from phyloq.core.tree import Tree
from phyloq.models.model import Model
from phyloq.models.parameters import Parameter
from phyloq.models.parts import Branches, Provider
from phyloq.models.transforms import Positive, SoftRoots, Transform

LENGTHS = "tree.branch_lengths"
SCALE = "tree.scale"
LONGEST = 100.0
DEFAULT_PRIOR = Prior("gamma_dirichlet", {"shape": 1.0, "rate": 0.1, "concentration": 1.0})


class FixedBranches(Provider):
    section = "tree"

    def __init__(self, tree: Tree) -> None:
        self.tree, self.parameters = tree, []

    def rebind(self, tree: Tree) -> Self:
        return type(self)(tree)

    def branches(self, values: Values) -> Branches:
        return Branches(self.tree.lengths, self.tree.lengths)

    def pull_back(self, values: Values, branches: Branches, gradient: Branches) -> Values:
        return {}

    def summarise(self, values: Values, branches: Branches) -> dict[str, float]:
        return {"tree.length": float(branches.substitutions.sum())}

    def spec(self, values: Values) -> dict[str, Any]:
        return {}


class ScaledBranches(FixedBranches):
    """The given lengths, times one free factor."""

    def __init__(self, tree: Tree, num_changes: float = 1.0) -> None:
        self.tree = tree
        self.parameters = [Parameter(SCALE, Positive(1, 1e-6, 1e4), np.ones(1), information=num_changes / 3)]

    def branches(self, values: Values) -> Branches:
        lengths = self.tree.lengths * values[SCALE]
        return Branches(lengths, lengths)

    def pull_back(self, values: Values, branches: Branches, gradient: Branches) -> Values:
        return {SCALE: np.array([(gradient.durations + gradient.substitutions) @ self.tree.lengths])}


class FreeBranches(FixedBranches):
    """One length for each branch that the data can tell from the others.

    Branches in a chain of one-child nodes share one length, in the proportions given. If `unrooted`, so do
    the two at a root of degree two.
    """

    def __init__(self, tree: Tree, num_sites: int, unrooted: bool, setting: Setting | None = None) -> None:
        self.tree, self.num_sites, self.unrooted = tree, num_sites, unrooted
        self.setting = setting or Setting()
        self._group = _group_branches(tree, unrooted)
        given = np.nan_to_num(tree.lengths[:-1], nan=0.05).clip(1e-300)
        totals = np.bincount(self._group, given)
        self._share = given / totals[self._group]
        if len(totals) and totals.mean() > 1:  # The lengths are in some unit other than substitutions.
            totals *= 0.1 / totals.mean()
        start = totals.clip(0.1 / num_sites, 2.0)
        labels = tuple(map(str, range(len(start))))
        prior = self.setting.prior or DEFAULT_PRIOR
        self.parameters = [
            Parameter(
                LENGTHS, Lengths(len(start), num_sites, start.sum()), start, prior, labels, reported=False
            )
        ]

    def rebind(self, tree: Tree) -> Self:
        return type(self)(tree, self.num_sites, self.unrooted, self.setting)

    def rescaled(self, model: Model, values: Values) -> Values:
        """Shrink the tree while that helps, since a saturated tree is a local optimum."""
        lengths, best = values[LENGTHS], model.log_likelihood(values)
        for _ in range(12):
            if not (value := model.log_likelihood(values | {LENGTHS: lengths / 4})) > best - 1e-6:
                break
            lengths, best = lengths / 4, value
        return {LENGTHS: lengths.clip(0.1 / self.num_sites)}

    def values_of(self, lengths: Floats) -> Values:
        """The parameter value that gives these lengths, one for each node."""
        return self._sum_groups(lengths[:-1])

    def branches(self, values: Values) -> Branches:
        lengths = np.zeros(self.tree.num_nodes)
        np.multiply(values[LENGTHS].take(self._group), self._share, out=lengths[:-1])
        return Branches(lengths, lengths)

    def pull_back(self, values: Values, branches: Branches, gradient: Branches) -> Values:
        total = gradient.durations + gradient.substitutions
        return self._sum_groups(total[:-1] * self._share)

    def _sum_groups(self, by_branch: Floats) -> Values:
        return {LENGTHS: np.asarray(np.bincount(self._group, by_branch), float)}


def _group_branches(tree: Tree, unrooted: bool) -> np.ndarray:
    group = np.arange(tree.root)
    degree = np.diff(tree.child_start)
    for node in np.flatnonzero(degree[:-1] == 1).tolist():
        group[node] = group[tree.children_of(node)[0]]
    if unrooted and degree[-1] == 2:
        first, second = group[tree.children_of(tree.root)]
        group[group == second] = first
    return np.unique(group, return_inverse=True)[1]


class Lengths(Positive):
    """Coordinates in which every branch is known about equally well."""

    def __init__(self, size: int, num_sites: int, rough_total: float = 1.0) -> None:
        super().__init__(size)
        self.num_sites, self.rough_total = num_sites, rough_total

    def for_sampler(self) -> Transform:
        return SoftRoots(self.size, self.num_sites)

    def for_optimiser(self) -> Transform:
        return _RootLengths(self.size, self.num_sites, self.rough_total)


class _RootLengths(Transform):
    """x = 2 sqrt(sites t), whose Fisher information is near 1, and last a log factor that scales them all."""

    def __init__(self, num_branches: int, num_sites: int, rough_total: float) -> None:
        self.size, self._unit = num_branches + 1, 0.25 / num_sites
        self._factor_unit = 1 / np.sqrt(num_sites * max(rough_total / 3, 1))
        self.upper = np.append(np.full(num_branches, np.sqrt(LONGEST / self._unit)), 3 / self._factor_unit)
        self.lower = -self.upper

    def _scale(self, x: Floats) -> float:
        return self._unit * np.exp(x[-1] * self._factor_unit)

    def value(self, x: Floats) -> Floats:
        return x[:-1] * x[:-1] * self._scale(x)

    def coordinates(self, value: Floats) -> Floats:
        return np.append(np.sqrt(value / self._unit), 0.0)

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        result = x * (2 * self._scale(x))
        result[:-1] *= gradient
        result[-1] = (gradient @ value) * self._factor_unit
        return result

    def release(self, x: Floats, gradient: Floats) -> Floats | None:
        stuck = (np.abs(x[:-1]) < 0.2) & (gradient * self._scale(x) > 0.01)
        return np.where(np.append(stuck, False), 0.5, x) if stuck.any() else None

    def at_bound(self, x: Floats) -> Bools:
        return self.value(x) > 0.1 * LONGEST
