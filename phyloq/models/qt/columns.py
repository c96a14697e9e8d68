"""Every column's messages, for walks round the tree that try changes to one branch at a time."""

from typing import TYPE_CHECKING

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.core.tree import Tree
from phyloq.kernels.qt.sweep import LANES, Candidates, Choice, Gene, Tour, Workspace, sweep
from phyloq.kernels.simd import aligned_zeros, shape
from phyloq.models.sequence.patterns import Patterns, plan_steps

if TYPE_CHECKING:
    from phyloq.models.qt.gene import GeneChain

_NO_CHOICE = Choice(np.zeros((0, 0)), 0.0, np.zeros(0, np.int64))


class Columns:
    """Methods take each branch's clock length, and `bursts[branch, j]`, the spectrum of its other factor."""

    def __init__(self, patterns: Patterns, tree: Tree, num_classes: int) -> None:
        size, num_bundles = patterns.alphabet.num_states, -(-len(patterns) // LANES)
        self._form, self._sizes, self._length = shape(size, LANES), (num_classes, num_bundles), size + 1
        plane, plan = num_bundles * (size + 1) * LANES, plan_steps(tree, share_slots=True)
        left, right, is_inner = plan.left.astype(int), plan.right.astype(int), plan.left >= 0
        parent, slot = np.zeros((2, len(left)), int)
        for step in np.flatnonzero(is_inner)[::-1].tolist():
            parent[left[step]] = parent[right[step]] = step
            slot[left[step]], slot[right[step]] = slot[step], slot[step] + 1
        ends = np.cumsum(np.where(is_inner, num_classes, 1) * plane)
        branch = np.where(plan.branch < 0, tree.root, plan.branch).astype(int)
        self.tour = Tour(left, right, parent, branch, slot, np.append(0, ends[:-1]), is_inner * plane)
        self.below, self._above = (
            aligned_zeros(ends[-1]),
            aligned_zeros((slot.max() + 1) * num_classes * plane),
        )
        self._weights = np.append(patterns.weights, np.zeros(-len(patterns) % LANES))
        codes = np.full((tree.num_tips + 1, len(self._weights)), patterns.alphabet.missing_code, np.uint8)
        codes[:-1, : len(patterns)] = patterns.codes
        for step in np.flatnonzero(~is_inner).tolist():
            bundles = self.below[ends[step] - plane : ends[step]].reshape(num_bundles, size + 1, LANES)
            bundles[:, :size] = patterns.alphabet.profiles[codes[right[step]].reshape(-1, LANES)].swapaxes(
                1, 2
            )
        bundle, lane = np.divmod(np.sort(patterns.of_site), LANES)
        self.offsets = bundle * (size + 1) * LANES + lane
        """Of each site, among one class's messages."""
        self.seconds = 1e-4 + len(left) * len(self._weights) * num_classes * (3 + 0.15 * size**2) * 1e-9
        """A guess at the time for one walk."""

    def climb(self, chain: "GeneChain", lengths: Floats, rates: Floats) -> None:
        """Fill `below` for a gene that has no bursts."""
        nothing = np.zeros((len(lengths), 1))
        self._sweep(chain, lengths, rates, nothing, np.zeros(0), nothing, np.zeros(0, int), 0, _NO_CHOICE)

    def table(
        self, chain: "GeneChain", lengths: Floats, bursts: Floats, speeds: Floats, others: Floats
    ) -> Floats:
        """[branch, m, k]: the gain in log-likelihood if that branch alone had its length times speeds[m],
        and the spectrum others[k] for its bursts."""
        first = np.zeros(len(lengths), int)
        return self._sweep(
            chain, lengths, chain.rates, bursts, speeds, others, first, len(others), _NO_CHOICE
        )

    def choose(
        self, chain: "GeneChain", lengths: Floats, spectra: Floats, first: Ints, choice: Choice
    ) -> Floats:
        """Let each branch in turn choose among spectra[first[branch] + k], and return the table [branch, k]."""
        bursts, width = spectra[first + choice.chosen], choice.scores.shape[1]
        return self._sweep(chain, lengths, chain.rates, bursts, np.ones(1), spectra, first, width, choice)[
            :, 0
        ]

    def _sweep(
        self,
        chain: "GeneChain",
        lengths: Floats,
        rates: Floats,
        bursts: Floats,
        speeds: Floats,
        others: Floats,
        first: Ints,
        width: int,
        choice: Choice,
    ) -> Floats:
        (eigenvalues, basis), size = chain.eigen, self._length - 1
        exponents = np.outer(rates, eigenvalues)
        spectra = np.expm1(lengths[:, None, None] * exponents)
        spectra += (1 + spectra) * bursts[:, None]
        gene = Gene(
            *self._sizes, self._weights, basis, exponents, np.outer(chain.weights, chain.frequencies), spectra
        )
        table = np.zeros((len(lengths), len(speeds), width))
        sizes = 2 * size * size, (len(rates) + 1) * size * LANES, len(speeds) * exponents.size
        arrays = map(aligned_zeros, (*sizes, len(speeds) * width * LANES))
        work = Workspace(self.below, self._above, *arrays, np.zeros(len(self.tour.left), int))  # type: ignore[call-arg]
        sweep(
            self._form,
            self.tour,
            gene,
            work,
            Candidates(lengths, speeds, others, first, width, table),
            choice,
        )
        return table
