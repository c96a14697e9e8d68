"""Metropolis-Hastings moves on an unrooted tree: one length, a neighbour interchange, or one or two regrafts.

Every move joins up to seven branches anew, and draws their lengths in turn, each from a gamma distribution
fitted to its conditional posterior. The way back is scored by taking the same steps with the old lengths.

The moves are made at a cursor that tours the tree, so that few partial likelihoods change between them. A
step of the tour permutes the ends, so a cursor that is uniform stays so, and the posterior is kept exactly.
"""

import math
from typing import Any, NamedTuple

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.draws import uniform
from phyloq.kernels.jit import inline, kernel, subroutine
from phyloq.kernels.priors import add_prior
from phyloq.kernels.search.columns import Columns, branch_likelihood
from phyloq.kernels.search.local import focus
from phyloq.kernels.search.parsimony import Fitch, focus_sets
from phyloq.kernels.search.reconnection import choose_places
from phyloq.kernels.search.unrooted import Unrooted, branches_behind, face, link, turn
from phyloq.kernels.simd import unchecked

LENGTH, NNI, SPR, TBR = range(4)
MOST_BRANCHES = 7
OLD, NEW, TRIAL = 0, MOST_BRANCHES, 2 * MOST_BRANCHES
"""Where each version of a move's branches starts in `Moves.ends`, `others` and `lengths`."""
LIKELIHOOD, TOTAL = range(2)

_MARGIN = 14.0
"""How far behind in log-likelihood a move may start, and still be sure to go on."""


class LengthPrior(NamedTuple):
    """Independent lengths, times a power of their total."""

    kind: int
    arguments: Floats
    total_power: float
    shape: float
    rate: float
    """A gamma distribution that is roughly the independent part, for proposals."""
    scratch: Floats


class Moves(NamedTuple):
    power: float
    """Of the likelihood."""
    guidance: float
    """How strongly parsimony guides a regraft."""
    chances: Floats
    """Of trying each kind of move at each step."""
    resolution: float
    """The length that gives one change."""
    ends: Ints
    others: Ints
    lengths: Floats
    nodes: Ints
    """Those whose partials a move spoils, and then -1."""
    state: Floats


@subroutine
def _draw_gamma(random: Any, shape: float) -> float:
    """Marsaglia and Tsang (2000)."""
    boost = uniform(random) ** (1 / shape) if shape < 1 else 1.0
    centre = shape + (2 / 3 if shape < 1 else -1 / 3)
    while True:
        normal = math.sqrt(-2 * math.log(uniform(random))) * math.cos(2 * math.pi * uniform(random))
        cube = (1 + normal / math.sqrt(9 * centre)) ** 3
        if cube > 0 and math.log(uniform(random)) < 0.5 * normal**2 + centre * (1 - cube + math.log(cube)):
            return max(centre * cube * boost, 1e-290)


@subroutine
def _log_prior(prior: LengthPrior, length: float) -> float:
    prior.scratch[0, 0] = length
    return add_prior(prior.kind, 0, 1, prior.scratch[0], prior.arguments, prior.scratch[1])


@inline
def _log_chance(lead: float) -> float:
    """Of going on with a move that has this lead in log-likelihood. It is part of the proposal."""
    return min(0.0, 0.6 * lead)


@subroutine
def _fit_gamma(
    columns: Columns, moves: Moves, prior: LengthPrior, length: float
) -> tuple[float, float, float]:
    """Match the tabulated branch's two derivatives near its mean. Return (shape, rate, log-likelihood)."""
    prior_rate = prior.rate - prior.total_power / moves.state[TOTAL]
    length = max(length, 0.3 * moves.resolution)
    value = shape = rate = 0.0
    for _ in range(4):
        value, slope, curve = branch_likelihood(columns, length)
        changes = max(-length * length * curve, 0.0)
        shape = prior.shape + moves.power * changes
        rate = max(prior_rate + moves.power * (changes / length - slope), shape / (4 * length + 0.1))
        if abs(shape / rate - length) * rate < math.sqrt(shape):
            break
        length = min(max(shape / rate, length / 8), 4 * length + moves.resolution)
    widening = 0.85 + 0.15 / max(shape, 1.0)
    return shape * widening, rate * widening, value


@inline
def _joined(pair: int) -> int:
    """A regraft lists two branches at its node, the bisected one, and the whole one at its other place.

    The second regraft of a TBR follows, without the bisected branch.
    """
    return 6 if pair else 3


@inline
def _spoil(facing: Ints, nodes: Ints) -> None:
    """Mark as out of date the summaries at `nodes`, a list that ends in -1."""
    k = 0
    while nodes[k] >= 0:
        facing[nodes[k]] = -1
        k += 1


@subroutine
def _set_branches(tree: Unrooted, moves: Moves, version: int, lengths: int, size: int) -> None:
    for k in range(size):
        link(tree, moves.ends[version + k], moves.others[version + k], moves.lengths[lengths + k])
    _spoil(tree.facing, moves.nodes)


@subroutine
def _propose(
    columns: Columns,
    tree: Unrooted,
    moves: Moves,
    prior: LengthPrior,
    random: Any,
    version: int,
    size: int,
    num_drawn: int,
    partner: int,
    to_beat: float,
) -> float:
    """Go to one version of the branches from the other, and return the log-density of doing so.

    The NEW lengths are drawn, and a move that lags far behind `to_beat` may give up with -inf. The OLD
    lengths are taken as they were. Branches 1 and `partner` trade lengths; or if that is 0, each regraft
    divides one branch and joins two.
    """
    source, lengths, whole = NEW - version, moves.lengths, 0.0
    for k in range(size):
        lengths[TRIAL + k] = lengths[source + (partner if k == 1 else 1 if k == partner else k)]
    for k in range(0, 0 if partner else size, 4):
        divided = lengths[source + _joined(k)] + moves.resolution
        lengths[TRIAL + k] = min(0.5 * divided, lengths[source + k] + moves.resolution)
        lengths[TRIAL + k + 1] = divided - lengths[TRIAL + k]
        lengths[TRIAL + _joined(k)] = lengths[source + k] + lengths[source + k + 1]
    for k in range(size):
        moves.state[TOTAL] += lengths[TRIAL + k] - lengths[source + k]
        whole += lengths[TRIAL + k]
        if version == NEW:
            lengths[NEW + k] = lengths[TRIAL + k]
    _set_branches(tree, moves, version, TRIAL, size)
    log_density, margin = 0.0, _MARGIN + math.sqrt(moves.power * whole / moves.resolution)
    for k in range(num_drawn):
        end = moves.ends[version + k]
        focus(columns, tree, end)
        shape, rate, value = _fit_gamma(columns, moves, prior, lengths[TRIAL + k])
        if k < num_drawn - 1:
            log_chance = _log_chance(moves.power * value - to_beat + margin / (1 + 0.5 * k))
            if version == NEW and math.log(uniform(random)) > log_chance:
                return -math.inf
            log_density += log_chance
        if version == NEW:
            lengths[NEW + k] = _draw_gamma(random, shape) / rate
        length = lengths[version + k]
        log_density += shape * math.log(rate * length) - rate * length - math.lgamma(shape) - math.log(length)
        link(tree, end, tree.across[end], length)
        moves.state[TOTAL] += length - lengths[TRIAL + k]
    return log_density


@subroutine
def _attempt(
    columns: Columns,
    tree: Unrooted,
    moves: Moves,
    prior: LengthPrior,
    random: Any,
    size: int,
    num_drawn: int,
    partner: int,
    log_odds: float,
) -> bool:
    """Try the move that `moves` holds. `log_odds` compares choosing the way back with choosing it."""
    before, total, power = moves.state[LIKELIHOOD], moves.state[TOTAL], moves.power
    for k in range(size):
        moves.lengths[OLD + k] = tree.lengths[moves.ends[OLD + k]]
    to_beat = power * before - log_odds
    forth = _propose(columns, tree, moves, prior, random, NEW, size, num_drawn, partner, to_beat)
    if forth > -math.inf:
        after, new_total = (
            branch_likelihood(columns, moves.lengths[NEW + num_drawn - 1])[0],
            moves.state[TOTAL],
        )
        lead, margin = power * after - to_beat, 2.0 + num_drawn
        log_chance = _log_chance(lead + margin)
        if math.log(uniform(random)) < log_chance:
            gain = lead + prior.total_power * math.log(new_total / total) - math.log(uniform(random))
            gain += _log_chance(margin - lead) - log_chance - forth
            for k in range(size):
                gain += _log_prior(prior, moves.lengths[NEW + k]) - _log_prior(prior, moves.lengths[OLD + k])
            to_beat = power * after + log_odds
            if (
                gain + _propose(columns, tree, moves, prior, random, OLD, size, num_drawn, partner, to_beat)
                > 0
            ):
                _set_branches(tree, moves, NEW, NEW, size)
                moves.state[LIKELIHOOD], moves.state[TOTAL] = after, new_total
                return True
    _set_branches(tree, moves, OLD, OLD, size)
    moves.state[TOTAL] = total
    return False


@subroutine
def _unface(tree: Unrooted, end: int) -> None:
    """Forget the partials that include this branch, so that the tree may change round it."""
    for index in range(face(tree, tree.facing, end)):
        tree.facing[tree.queue[index] // 3] = -1


@inline
def _keep(tree: Unrooted, moves: Moves, k: int, end: int) -> None:
    """List a branch as it stands, in both versions."""
    moves.ends[OLD + k] = moves.ends[NEW + k] = end
    moves.others[OLD + k] = moves.others[NEW + k] = tree.across[end]


@subroutine
def _list_regraft(
    tree: Unrooted, fitch: Fitch, moves: Moves, end: int, place: int, k: int, count: int
) -> int:
    """List the branches k, k + 1 and k + 3 that change as the node of `end` goes to a place.

    Its path is added to the first `count` nodes, and the new count is returned.
    """
    first, second = branches_behind(tree, end)
    moves.nodes[count], near = end // 3, place
    while fitch.previous[near // 3] >= 0:
        near, count = fitch.previous[near // 3], count + 1
        moves.nodes[count] = near // 3
    moves.nodes[count + 1] = -1
    # In each version, the first branch leads towards the other place. A coin decides which end it gets.
    for index, other in ((k, near), (k + 1, first + second - near)):
        moves.ends[OLD + index], moves.others[OLD + index] = tree.across[other], other
    flip = int(uniform(fitch.random) < 0.5)
    moves.ends[NEW + k + flip], moves.ends[NEW + k + 1 - flip] = turn(end), turn(turn(end))
    moves.others[NEW + k], moves.others[NEW + k + 1] = tree.across[place], place
    _keep(tree, moves, _joined(k), place)
    moves.ends[NEW + _joined(k)], moves.others[NEW + _joined(k)] = first, second
    return count + 1


@subroutine
def _list_interchange(tree: Unrooted, moves: Moves, end: int, partner: int) -> None:
    """List a branch and its four neighbours, of which 1 and `partner` trade their subtrees."""
    far = tree.across[end]
    for k, own in enumerate((end, turn(end), turn(turn(end)), turn(far), turn(turn(far)))):
        _keep(tree, moves, k, own)
    moves.others[NEW + 1], moves.others[NEW + partner] = moves.others[OLD + partner], moves.others[OLD + 1]
    moves.nodes[0], moves.nodes[1], moves.nodes[2] = end // 3, far // 3, -1


@subroutine
def _move(
    columns: Columns, tree: Unrooted, fitch: Fitch, moves: Moves, prior: LengthPrior, kind: int, end: int
) -> None:
    far, inner, size, num_drawn, partner, log_odds = tree.across[end], 3 * tree.num_tips, 1, 1, 1, 0.0
    if kind == LENGTH:
        _keep(tree, moves, 0, end)
        moves.nodes[0] = -1
    elif end < inner or (kind != SPR and far < inner):
        return
    else:
        focus_sets(fitch, tree, end)
        if kind == NNI:
            size, partner = 5, 3 + int(uniform(fitch.random) < 0.5)
            num_drawn = 5 if uniform(fitch.random) < 0.25 else 1
            _list_interchange(tree, moves, end, partner)
        else:
            place, far_place, log_odds = choose_places(fitch, tree, end, kind == TBR, moves.guidance)
            if place < 0:
                return
            size, count = 4, _list_regraft(tree, fitch, moves, end, place, 0, 0)
            if kind == TBR:
                size, count = 7, _list_regraft(tree, fitch, moves, far, far_place, 4, count)
            _keep(tree, moves, 2, end)
            num_drawn, partner = size, 0
        _unface(tree, end)
    if _attempt(columns, tree, moves, prior, fitch.random, size, num_drawn, partner, log_odds):
        _spoil(fitch.facing, moves.nodes)


@kernel
def tour(
    data: Columns, arrays: Unrooted, sets: Fitch, held: Moves, prior: LengthPrior, num_steps: int
) -> None:
    """Move the tree. `held.state` has its total length, and is left with that and the log-likelihood."""
    columns, tree, fitch, moves = unchecked(data), unchecked(arrays), unchecked(sets), unchecked(held)
    end = int(uniform(fitch.random) * (4 * tree.num_tips - 6))
    end = 3 * end if end < tree.num_tips else end + 2 * tree.num_tips
    focus(columns, tree, end)
    moves.state[LIKELIHOOD] = branch_likelihood(columns, tree.lengths[end])[0]
    for _ in range(num_steps):
        for kind in range(4):
            if uniform(fitch.random) < moves.chances[kind]:
                _move(columns, tree, fitch, moves, prior, kind, end)
        end = tree.across[end]
        end = turn(end) if end >= 3 * tree.num_tips else end
