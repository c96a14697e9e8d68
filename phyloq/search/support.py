"""Branch support by resampling the sites' log-likelihoods (RELL), one patch of the tree at a time.

A rival is another way to arrange a patch, with each column's gain in log-likelihood under it. Its gain in a
replicate is then one dot product, and a replicate's tree takes the rivals that gain and do not overlap.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Bools, Floats
from phyloq.kernels.search.selection import choose_patches
from phyloq.search.problem import Problem, Scored, resample
from phyloq.search.strategy import SHAKE, Searcher, Strategy
from phyloq.search.topology import Patch, Topology, turn

DEPTH = 3
"""A fast replicate draws this many times the alignment's sites. With 1, splits given 70% are nearly all true,
as under the standard bootstrap. With 3, support of 95% can be read as it is for UFBoot."""
CHUNK = 100
HOPELESS = 50.0
NO_CHANGES = 0.05
"""A branch with fewer expected changes than this in the whole alignment resolves nothing."""
SH_MARGIN = 0.05


class Rivals(NamedTuple):
    patches: list[Patch]
    """The two interchanges for each of `branches` come first."""
    gains: Any
    """[patch, column]."""
    branches: Any
    """The inner branches, each as its node away from tip 0."""


class Replicate(NamedTuple):
    topology: Topology
    unresolved: Bools
    """For each node, whether the branch from it towards tip 0 is collapsed."""


def unresolved(topology: Topology, num_sites: float) -> Bools:
    marked = np.zeros(len(topology.across) // 3, bool)
    marked[topology.order // 3] = topology.lengths[topology.order] * num_sites < NO_CHANGES
    return marked


def scout(searcher: Searcher, best: Scored, seed: tuple[int, ...]) -> Topology:
    """Climb under one replicate's weights, to find rivals that lie further off than one interchange."""
    bench, rng = searcher.bench, np.random.default_rng(seed)
    searcher.load(best)
    bench.data.set_weights(_draw_counts(searcher, rng, 1)[0])
    bench.climb(SHAKE._replace(passes=2), rng)
    return bench.topology()


def _draw_counts(searcher: Searcher, rng: np.random.Generator, count: int, depth: int = 1) -> Any:
    counts = np.zeros((count, len(searcher.bench.data.counts)), np.float32)
    for sites, part in zip(searcher.problem.sites, searcher.bench.data.parts, strict=True):
        counts[:, part] = resample(sites, rng, count, depth)
    return counts


def interchanges(topology: Topology) -> Iterator[Patch]:
    """The two nearest-neighbour interchanges on each inner branch."""
    across = topology.across
    for end in topology.inner_ends.tolist():
        top = topology.upward[across[end] // 3]
        beside = turn(top) + turn(top, 2) - across[end]
        for moved, kept in ((turn(end), turn(end, 2)), (turn(end, 2), turn(end))):
            ends = np.array([top, end, across[kept], across[beside], across[moved]])
            key = (int(topology.hashes[ends[2] // 3]) + int(topology.hashes[ends[3] // 3])) % 2**64
            others = np.array([0, across[end], kept, moved, beside])
            yield Patch(
                ends[:2] // 3, ends, others, topology.lengths[ends], key ^ int(topology.hashes[top // 3])
            )


def find_rivals(searcher: Searcher, best: Scored, scouted: Iterable[Topology] = ()) -> Rivals:
    """Every interchange, and every other patch in which the scouted trees differ from the best."""
    bench, topology = searcher.bench, best.topology
    patches = list(interchanges(topology))
    branches, known = np.array([patch.nodes[1] for patch in patches[::2]]), {patch.key for patch in patches}
    for patch in (patch for donor in scouted for patch in topology.patches(donor)):
        if patch.key not in known:
            known.add(patch.key)
            patches.append(patch)
    searcher.load(best)
    gains, position = (
        np.empty((len(patches), len(bench.data.counts)), np.float32),
        np.argsort(topology.order // 3),
    )
    for index in np.argsort([position[patch.nodes[0] - 1] for patch in patches], kind="stable"):
        _, gains[index], undo = bench.try_patch(patches[index], HOPELESS)
        patches[index] = patches[index]._replace(lengths=bench.tree.lengths[undo.ends])
        bench.apply(undo)
    return Rivals(patches, gains, branches)


def _replicate_gains(
    searcher: Searcher, gains: Any, count: int, rng: np.random.Generator, depth: int = 1
) -> Iterator[Any]:
    unseen = searcher.bench.data.unseen.astype(np.float32)
    for first in range(0, count, CHUNK):
        yield (_draw_counts(searcher, rng, min(CHUNK, count - first), depth) + unseen) @ gains.T


def sh_alrt(searcher: Searcher, rivals: Rivals, count: int, rng: np.random.Generator) -> Floats:
    """For each of the rivals' branches, the SH-like test of Guindon et al. 2010, as a share."""
    data, gains = searcher.bench.data, rivals.gains[: 2 * len(rivals.branches)]
    observed, passed = gains @ (data.counts + data.unseen), np.zeros(len(rivals.branches))
    lead = -observed.reshape(-1, 2).max(axis=1)
    for drawn in _replicate_gains(searcher, gains, count, rng):
        centred = np.sort(np.pad((drawn - observed).reshape(len(drawn), -1, 2), ((0, 0), (0, 0), (0, 1))))
        passed += (lead > centred[..., 2] - centred[..., 1] + SH_MARGIN).sum(axis=0)
    return passed / count


def fast_bootstrap(
    searcher: Searcher, best: Scored, rivals: Rivals, count: int, rng: np.random.Generator
) -> Iterator[Replicate]:
    """A branch is also collapsed where an interchange is as good, but is a tie or overlaps a rival."""
    topology, num_sites = best.topology, searcher.bench.data.num_sites
    start = np.cumsum([0, *(len(patch.nodes) for patch in rivals.patches)])
    nodes = np.concatenate([patch.nodes for patch in rivals.patches])
    num_interchanges = 2 * len(rivals.branches)
    for gains in _replicate_gains(searcher, rivals.gains, count, rng, DEPTH):
        tie = 2 * searcher.bench.tolerance
        owners = np.full((len(gains), searcher.bench.num_nodes), -1)
        choose_patches(gains - tie, np.argsort(-gains), start, nodes, owners)
        beaten = (gains[:, :num_interchanges] > -tie).reshape(len(gains), -1, 2).any(axis=2)
        for owner, lost in zip(owners, beaten, strict=True):
            across, lengths, marked = (
                topology.across.copy(),
                topology.lengths.copy(),
                np.zeros_like(owner, bool),
            )
            marked[rivals.branches[lost]] = True
            if chosen := [rivals.patches[index] for index in np.unique(owner[owner >= 0]).tolist()]:
                ends, others, new = (np.concatenate([patch[k][1:] for patch in chosen]) for k in (1, 2, 3))
                across[ends], across[others] = others, ends
                lengths[ends] = lengths[others] = new
                marked[np.concatenate([patch.nodes[1:] for patch in chosen])] = False
            replicate = Topology(across, lengths)
            yield Replicate(replicate, marked | unresolved(replicate, num_sites))


def standard_replicate(problem: Problem, strategy: Strategy, seed: tuple[int, ...]) -> Replicate:
    """A search of its own on resampled sites, with the model fitted afresh."""
    rng = np.random.default_rng(seed)
    searcher = Searcher(problem.resampled(rng))
    best = searcher.search(strategy, int(rng.integers(2**63)))
    searcher.load(best)
    return Replicate(best.topology, unresolved(best.topology, searcher.bench.data.num_sites))


def holds(topology: Topology, replicate: Replicate) -> Bools:
    """For each node, whether the replicate has its split."""
    found = topology.matches(replicate.topology)
    return (found >= 0) & ~replicate.unresolved[found]
