"""The ages of a tree's nodes as one parameter."""

from copy import copy

import numpy as np

from phyloq.core.arrays import Bools, Floats
from phyloq.core.calendar import Calendar
from phyloq.core.errors import InputError
from phyloq.core.tree import Tree
from phyloq.kernels.clock import heights as kernels
from phyloq.models.transforms import Transform

FAR = 100.0
"""An undated tip may be this many tree heights later than the dated ones, which no fit comes near."""
NEAR = 1e-6
"""In tree heights."""


def branch_durations(tree: Tree, ages: Floats) -> Floats:
    """Of the branch above each node, and 0 for the root."""
    return np.append(ages[tree.parent[:-1]] - ages[:-1], 0.0)


def age_limits(tree: Tree, calendar: Calendar) -> tuple[Floats, Floats]:
    """The least age that each node's descendants allow, and the greatest that is stated for it."""
    youngest, oldest = calendar.bounds(tree)
    least = kernels.subtree_maxima(tree.parent, youngest)
    from_children = np.full(tree.num_nodes, -np.inf)
    np.maximum.at(from_children, tree.parent[:-1], least[:-1])
    for number, (node, _) in enumerate(calendar.calibrated(tree), 1):
        if from_children[node] >= oldest[node] or youngest[node] > oldest[node]:
            raise InputError(
                f"Calibration {number} gives its node an age of at most {oldest[node]:g}, but other dates "
                f"at or below it make it at least {least[node]:g}. Correct the ages, or the root."
            )
    return least, oldest


class Ages(Transform):
    """The ages that are not fixed, as the logits of each node's share of the room below its parent."""

    def __init__(self, tree: Tree, calendar: Calendar, height: float) -> None:
        least, self._high = age_limits(tree, calendar)
        self._low, self._parent, self._logits = (
            np.where(least > -np.inf, least, -FAR * height),
            tree.parent,
            True,
        )
        self.free = np.flatnonzero(self._low < self._high)
        self.fixed = self._low
        self.size = len(self.free)
        self._arrays = (tree.parent, self.free, self._low, self._high)

    def fix(self, ages: Floats) -> None:
        """Leave no node free."""
        self.free, self.fixed, self.size = self.free[:0], ages, 0

    def all_ages(self, value: Floats) -> Floats:
        ages = self.fixed.copy()
        ages[self.free] = value
        return ages

    def value(self, x: Floats) -> Floats:
        return kernels.place_nodes(x, self._logits, *self._arrays)

    def _shares(self, value: Floats) -> tuple[Floats, Floats]:
        """Each free node's share, and the room that it is a share of."""
        tops = np.minimum(np.append(self.all_ages(value)[self._parent[:-1]], np.inf), self._high)[self.free]
        rooms = np.where(np.isinf(tops), 1.0, tops - self._low[self.free])
        shares = (value - self._low[self.free]) / rooms.clip(1e-300)
        return shares.clip(0, np.where(np.isinf(tops), np.inf, 1.0)), rooms

    @property
    def _open_root(self) -> bool:
        return bool(np.isinf(self._high[-1]))

    def coordinates(self, value: Floats) -> Floats:
        shares = self._shares(value)[0]
        if not self._logits:
            return shares
        inside = shares.clip(1e-13, 1 - 1e-13)
        logits = np.log(inside) - np.log1p(-inside)
        if self._open_root:
            logits[-1] = np.log(max(shares[-1], 1e-13))
        return logits

    def pull_back(self, x: Floats, value: Floats, gradient: Floats) -> Floats:
        return kernels.pull_back_heights(x, value, gradient, self._logits, False, *self._arrays)[1]

    def log_jacobian(self, x: Floats, value: Floats) -> tuple[float, Floats]:
        return kernels.pull_back_heights(x, value, value, True, True, *self._arrays)

    def for_optimiser(self) -> Transform:
        """The shares themselves, since many a maximum has branches of length zero."""
        shares = copy(self)
        shares._logits, shares.lower, shares.upper = False, 0.0, np.ones(self.size)
        if self._open_root:
            shares.upper[-1] = np.inf
        return shares

    def beside_kinks(self, value: Floats) -> Transform:
        """A node's room stops growing with its parent's age when that passes the node's own bound."""
        ages, nodes = self.all_ages(value), self.free[self._parent[self.free] >= 0]
        nodes = nodes[np.abs(ages[self._parent[nodes]] - self._high[nodes]) < NEAR * np.ptp(ages)]
        if not len(nodes):
            return self
        piece, low = copy(self), self._low.copy()
        np.maximum.at(low, self._parent[nodes], self._high[nodes])
        piece._low = np.minimum(kernels.subtree_maxima(self._parent, low), self._high)
        piece._arrays = (self._parent, self.free, piece._low, self._high)
        return piece

    def at_bound(self, x: Floats) -> Bools:
        return np.zeros(self.size, bool)

    def information(self, value: Floats, stiffness: Floats) -> Floats:
        """The curvature along each share, given that along each branch's duration."""
        shares, rooms = self._shares(value)
        follows = np.zeros(len(self._parent))
        follows[self.free] = shares * (self.all_ages(value)[self._parent] < self._high)[self.free]
        information = kernels.subtree_stiffness(self._parent, follows, stiffness)[self.free] * rooms**2
        return information + np.where(rooms == 1.0, 1e-300, 1.0)
