"""Every column's messages, for walks round the tree that try changes to one branch at a time."""

from typing import TYPE_CHECKING

import numpy as np

from phyloq.core.arrays import Bools, Floats, Ints
from phyloq.core.tree import Tree
from phyloq.kernels.qt.sweep import LANES, Candidates, Choice, Gene, Tour, Workspace, climb, sweep
from phyloq.kernels.simd import aligned_zeros, shape
from phyloq.models.sequence.patterns import Patterns, plan_steps

if TYPE_CHECKING:
    from phyloq.models.qt.gene import GeneChain

_NO_CHOICE = Choice(np.zeros((0, 0)), 0.0, np.zeros(0, int), False)


class Columns:
    """The order of the walk, and room for its messages. Only the latest walk may use them."""

    def __init__(self, patterns: Patterns, tree: Tree, num_classes: int) -> None:
        size, self.num_bundles = patterns.alphabet.num_states, -(-len(patterns) // LANES)
        plane, plan = self.num_bundles * (size + 1) * LANES, plan_steps(tree, share_slots=True)
        left, right, is_inner = plan.left.astype(int), plan.right.astype(int), plan.left >= 0
        parent, slot = np.full(len(left), len(left) - 1), np.zeros(len(left), int)
        for step in np.flatnonzero(is_inner)[::-1].tolist():
            parent[left[step]] = parent[right[step]] = step
            slot[left[step]], slot[right[step]] = slot[step], slot[step] + 1
        ends = np.cumsum(np.where(is_inner, num_classes, 1) * plane)
        branch = np.where(plan.branch < 0, tree.root, plan.branch).astype(int)
        self.tour = Tour(left, right, parent, branch, slot, np.append(0, ends[:-1]), is_inner * plane)
        self.step_above = parent[np.argsort(branch, kind="stable")[: tree.root]]
        self.num_walks = 0
        self.below = aligned_zeros(ends[-1])
        self.above = aligned_zeros((slot.max() + 1) * num_classes * plane)
        self.weights = np.append(patterns.weights, np.zeros(-len(patterns) % LANES))
        # The last row is for the tips without data that stand beside only children.
        codes = np.full((tree.num_tips + 1, len(self.weights)), patterns.alphabet.missing_code, np.uint8)
        codes[:-1, : len(patterns)] = patterns.codes
        for step in np.flatnonzero(~is_inner).tolist():
            profiles = patterns.alphabet.profiles[codes[right[step]].reshape(-1, LANES)]
            bundles = self.below[ends[step] - plane : ends[step]].reshape(-1, size + 1, LANES)
            bundles[:, :size] = profiles.swapaxes(1, 2)
        bundle, lane = np.divmod(np.sort(patterns.of_site), LANES)
        self.offsets = bundle * (size + 1) * LANES + lane
        """Of each site, among one class's messages."""
        self.seconds = 1e-4 + len(left) * len(self.weights) * num_classes * (3 + 0.15 * size**2) * 1e-9
        """A guess at the time for one walk."""


class Walk:
    """Class c moves by exp(lengths[b] rates[c] Q) on branch b, and by bursts of spectrum bursts[b]."""

    def __init__(
        self, chain: "GeneChain", lengths: Floats, rates: Floats, bursts: Floats | None = None
    ) -> None:
        (eigenvalues, basis), columns, size = chain.eigen, chain.gene.columns, len(chain.q)
        self._columns, self._lengths, self._form = columns, lengths, shape(size, LANES)
        self._number = columns.num_walks = columns.num_walks + 1
        exponents, root = np.outer(rates, eigenvalues), np.outer(chain.weights, chain.frequencies)
        self._clocks = np.expm1(lengths[:, None, None] * exponents)
        spectra = self._clocks if bursts is None else self._clocks + (1 + self._clocks) * bursts[:, None]
        self._gene = Gene(len(rates), columns.num_bundles, columns.weights, basis, exponents, root, spectra)
        matrices, terms = aligned_zeros(2 * size * size), aligned_zeros((len(rates) + 1) * size * LANES)
        self._work = Workspace(
            columns.below, columns.above, matrices, terms, terms, terms, (columns.tour.left >= 0).astype(int)
        )

    @property
    def is_latest(self) -> bool:
        return self._number == self._columns.num_walks

    def change(self, branches: Ints, bursts: Floats) -> None:
        self._gene.spectra[branches] = self._clocks[branches] + (1 + self._clocks[branches]) * bursts[:, None]
        self._work.stale[self._columns.step_above[branches]] = 1

    def climb(self) -> float:
        """The log-likelihood. After the first time, it costs only the paths from any changes to the root."""
        return climb(self._form, self._columns.tour, self._gene, self._work)

    def table(self, speeds: Floats, spectra: Floats) -> Floats:
        """[branch, m, k]: the gain in log-likelihood if that branch alone had its length times speeds[m],
        and bursts of spectrum spectra[k]."""
        table = np.zeros((len(self._lengths), len(speeds), len(spectra)))
        return self._sweep(
            Candidates(self._lengths, speeds, spectra, np.zeros(len(table), int), len(spectra), table)
        )

    def choose(self, spectra: Floats, first: Ints, choice: Choice, active: Bools | bool = True) -> Floats:
        """Let each active branch in turn choose among spectra[first[branch] + k]; return the table."""
        times, (count, width) = self._lengths * active, choice.scores.shape
        candidates = Candidates(times, np.ones(1), spectra, first, width, np.zeros((count, 1, width)))
        return self._sweep(candidates, choice)[:, 0]

    def _sweep(self, candidates: Candidates, choice: Choice = _NO_CHOICE) -> Floats:
        clocks = np.empty(len(candidates.speeds) * self._gene.exponents.size)
        work = self._work._replace(clocks=clocks, sums=aligned_zeros(candidates.table[0].size * LANES))
        sweep(self._form, self._columns.tour, self._gene, work, candidates, choice)
        return candidates.table
