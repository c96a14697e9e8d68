"""Every column's messages, for walks round the tree that try changes to one branch at a time."""

from typing import TYPE_CHECKING

import numpy as np

from phyloq.core.arrays import Bools, Floats, Ints
from phyloq.core.tree import Tree
from phyloq.kernels.products import row_layout
from phyloq.kernels.qt.messages import LANES, Gene, Tour, Workspace, climb
from phyloq.kernels.qt.sweep import GROUP, Candidates, Choice, Scratch, sweep
from phyloq.kernels.simd import shape
from phyloq.models.sequence.graph import plan_steps
from phyloq.models.sequence.patterns import Patterns
from phyloq.models.threads import scratch, thread_map

if TYPE_CHECKING:
    from phyloq.models.qt.gene import GeneChain

_NO_CHOICE = Choice(np.zeros((0, 0)), 0.0, np.zeros(0, int), False)


class Columns:
    """The order of the walk, and the tips' data in bundles."""

    def __init__(self, patterns: Patterns, tree: Tree, num_classes: int) -> None:
        alphabet, plan = patterns.alphabet, plan_steps(tree, share_slots=True)
        size, num_bundles = alphabet.num_states, -(-len(patterns) // LANES)
        self.step_size = num_classes * num_bundles * (size + 1) * LANES
        """Of one step's messages."""
        left, right, is_inner = plan.left.astype(int), plan.right.astype(int), plan.left >= 0
        parent, slot = np.full(len(left), len(left) - 1), np.zeros(len(left), int)
        for step in np.flatnonzero(is_inner)[::-1].tolist():
            parent[left[step]] = parent[right[step]] = step
            slot[left[step]], slot[right[step]] = slot[step], slot[step] + 1
        branch = np.where(plan.branch < 0, tree.root, plan.branch).astype(int)
        right[right < 0] = tree.num_tips  # A tip without data, beside an only child, has a row of its own.
        self.tour = Tour(left, right, parent, branch, slot, (is_inner.cumsum() - 1) * self.step_size)
        self.step_of = np.argsort(branch, kind="stable")[: tree.root]
        self.num_slots = int(slot.max()) + 1

        order = np.argsort(patterns.weights, kind="stable")
        weights = np.append(patterns.weights[order], np.zeros(-len(patterns) % LANES))
        is_used = patterns.counts.any(axis=1) | (np.arange(len(patterns.counts)) <= alphabet.missing_code)
        codes = np.full((tree.num_tips + 1, len(weights)), alphabet.missing_code, np.uint8)
        codes[:-1, : len(patterns)] = (is_used.cumsum() - 1).astype(np.uint8)[patterns.codes[:, order]]
        profiles = np.append(alphabet.profiles[is_used], np.zeros(LANES))
        changes = np.diff(weights.reshape(-1, LANES), axis=0).any(axis=1)
        groups = np.union1d(1 + np.flatnonzero(changes), [*range(0, num_bundles, GROUP), num_bundles])
        sizes = row_layout(size, 1).row, num_classes, num_bundles, int(is_used.sum())
        self.data = *sizes, codes, profiles, weights, len(groups) - 1, groups
        """The fields of a `Gene` that the model does not change."""
        bundle, lane = np.divmod(np.sort(np.argsort(order)[patterns.of_site]), LANES)
        self.offsets = bundle * (size + 1) * LANES + lane
        """Of each site, among one class's messages."""
        self.seconds = 1e-4 + len(left) * len(weights) * num_classes * (3 + 0.15 * size**2) * 1e-9
        """A guess at the time for one walk."""


class Walk:
    """Class c moves by exp(lengths[b] rates[c] Q) on branch b, and by bursts of spectrum bursts[b].

    Its messages are the calling thread's scratch space, so only that thread's latest walk may be used.
    """

    def __init__(
        self, chain: "GeneChain", lengths: Floats, rates: Floats, bursts: Floats | None = None
    ) -> None:
        (eigenvalues, basis), columns = chain.eigen, chain.gene.columns
        self._columns, self._lengths, self.form = columns, lengths, shape(len(chain.q), LANES)
        self._num_walks = scratch("walks", 1, np.int64)
        self._num_walks += 1
        self._number = self._num_walks[0]
        exponents, root = np.outer(rates, eigenvalues), np.outer(chain.weights, chain.frequencies)
        self._clocks = np.expm1(lengths[:, None, None] * exponents)
        spectra = self._clocks if bursts is None else self._clocks + (1 + self._clocks) * bursts[:, None]
        self.gene = Gene(*columns.data, np.append(basis, np.zeros(LANES)), exponents, root, spectra)
        self._tops, self._stale = (
            scratch("tops", columns.tour.place[-1]),
            np.ones(len(columns.tour.left), int),
        )

    @property
    def is_latest(self) -> bool:
        return self._number == self._num_walks[0]

    def workspace(self) -> Workspace:
        """For the calling thread. Several may read the messages at once, if those are up to date."""
        step_size, tables = self._columns.step_size, scratch("tip tables", 3 * len(self.gene.profiles))
        bottom, above = scratch("bottom", step_size), scratch("above", self._columns.num_slots * step_size)
        return Workspace(self._tops, self._stale, bottom, above, tables)

    def change(self, branches: Ints, bursts: Floats) -> None:
        self.gene.spectra[branches] = self._clocks[branches] + (1 + self._clocks[branches]) * bursts[:, None]
        self._stale[self._columns.step_of[branches]] = 1

    def climb(self) -> float:
        """The log-likelihood. After the first time, it costs only the paths from any changes to the root."""
        return climb(self.form, self._columns.tour, self.gene, self.workspace())

    def table(self, speeds: Floats, spectra: Floats, threads: int = 1) -> Floats:
        """[branch, m, k]: the gain in log-likelihood if that branch alone had its length times speeds[m],
        and bursts of spectrum spectra[k]."""
        table, first = (
            np.zeros((len(self._lengths), len(speeds), len(spectra))),
            np.zeros(len(self._lengths), int),
        )

        def fill(branches: Ints) -> None:
            times = np.zeros(len(table))
            times[branches] = self._lengths[branches]
            self._sweep(Candidates(times, speeds, spectra, first, len(spectra), table), _NO_CHOICE)

        self.climb()
        list(thread_map(fill, np.array_split(self._columns.step_of.argsort(), threads), threads))
        return table

    def choose(self, spectra: Floats, first: Ints, choice: Choice, active: Bools | bool = True) -> Floats:
        """Let each active branch in turn choose among spectra[first[branch] + k]; return the table."""
        times, (count, width) = self._lengths * active, choice.scores.shape
        table = np.zeros((count, 1, width))
        self._sweep(Candidates(times, np.ones(1), spectra, first, width, table), choice)
        return table[:, 0]

    def _sweep(self, candidates: Candidates, choice: Choice) -> None:
        classes, size = self.gene.exponents.shape
        room = Scratch(
            scratch("terms", GROUP * (classes * size + 2) * LANES),
            scratch("merged terms", GROUP * (size + 1) * LANES),
            np.empty(len(candidates.speeds) * classes * size),
            scratch("log ratios", candidates.table[0].size * LANES),
        )
        sweep(self.form, self._columns.tour, self.gene, self.workspace(), room, candidates, choice)
