"""What a discrete model's zeros rule out, found before any likelihood is computed."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import permutations

import numpy as np

from phyloq.core.arrays import Bools
from phyloq.core.tree import Tree
from phyloq.io.names import listing, show
from phyloq.models.discrete.process import Process
from phyloq.spec.place import Place


def require_distinct_names(place: Place, states: Sequence[str]) -> None:
    """Pairs of states are joined by + and transitions by ->, which a state's own name may also have."""
    has_arrows = any("->" in state for state in states)
    names = Counter([f"{old}->{new}" for old, new in permutations(states, 2)] if has_arrows else states)
    [(name, count)] = names.most_common(1)
    if count > 1:
        raise place.error(f"{show(name)} could mean two things. Rename the states that contain + or ->.")


def _reachable(process: Process) -> Bools:
    """[from, to], in any number of steps."""
    rates, steps = process.rates, process.rates.possible
    if all(parameter.fixed for parameter in rates.parameters):
        steps = rates.matrix({parameter.name: parameter.value for parameter in rates.parameters})[0] > 0
    reach = steps | np.eye(rates.size, dtype=bool)
    while not np.array_equal(reach, further := reach.astype(np.float32) @ reach > 0):
        reach = further
    return reach


def require_one_closed_class(place: Place, process: Process) -> None:
    if not _reachable(process).all(axis=0).any():
        raise place.error(
            "no state can be reached from all the others, so there is no single stationary distribution. "
            "Use another root."
        )


def _as_bits(rows: Bools) -> list[int]:
    return [int.from_bytes(row, "little") for row in map(bytes, np.packbits(rows, axis=1, bitorder="little"))]


def require_possible(place: Place, process: Process, allowed: Bools, tree: Tree, keeps_lengths: bool) -> None:
    """Refuse data that have probability 0, because of branches of length 0 or of the model's zeros."""
    reach, is_zero = _reachable(process), (tree.lengths == 0) & keeps_lengths
    if reach.all() and not is_zero[:-1].any():
        return
    targets, parents = _as_bits(reach), tree.parent.tolist()
    starts = cache(lambda ends: sum(1 << state for state, target in enumerate(targets) if target & ends))
    options = _as_bits(allowed) + [-1] * (tree.num_nodes - tree.num_tips)
    for node, (parent, zero) in enumerate(zip(parents[:-1], is_zero.tolist(), strict=False)):
        options[parent] &= options[node] if zero else starts(options[node])
        if not options[parent]:
            if tips := _clashing_tips(tree, is_zero, allowed, parent):
                raise place.error(
                    f"{listing(tips)} differ in {process.column} but are joined by branches of length 0. "
                    "Give those branches a small length, or allow both states with A|B."
                )
            break
    if isinstance(process.root, str):
        at_root = np.where(process.root == "stationary", reach.all(axis=0), True)
    else:
        at_root = process.root > 0
    if not all(options) or not options[-1] & _as_bits(at_root[None])[0]:
        raise place.error(
            f"no history of {process.column} leads to the tips' states under this model. Allow more "
            "transitions, or more states at the root."
        )


def _clashing_tips(tree: Tree, is_zero: Bools, allowed: Bools, node: int) -> list[str]:
    """Tips at no distance below the node, each of which narrows its states, if together they leave none."""
    pending, remaining, names = [node], np.ones(allowed.shape[1], bool), []
    for each in pending:
        pending += [child for child in tree.children_of(each).tolist() if is_zero[child]]
        if each < tree.num_tips and (remaining & ~allowed[each]).any():
            remaining &= allowed[each]
            names.append(tree.names[each])
    return [] if remaining.any() else names
