"""Random time trees for `simulate --taxa`."""

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.core.editing import prune
from phyloq.core.errors import InputError
from phyloq.core.options import SimulateOptions
from phyloq.core.tree import Tree

LATEST_DATE = 2020.0
"""Of the newest tip, where tips are dated."""
MOST_EVENTS = 5_000_000


def random_tree(options: SimulateOptions, num_tips: int, rng: np.random.Generator) -> Tree:
    ages = rng.uniform(0, options.sampling_span, num_tips)
    ages -= ages.min()
    if options.tree_model == "coalescent":
        parent, ages = coalescent(ages, options.population_size, rng)
    elif options.death_rate > options.birth_rate:
        raise InputError("--death-rate must not exceed --birth-rate. Lower it.")
    else:
        parent, ages = birth_death(ages, options.birth_rate, options.death_rate, rng)
    if options.height is not None:
        ages *= options.height / ages.max()
    return named_tree(parent, ages)


def named_tree(parent: Ints, ages: Floats) -> Tree:
    """A binary tree whose tips, which come first, are t1, t2, ..."""
    names = [f"t{tip + 1}" for tip in range((len(parent) + 1) // 2)]
    return Tree.from_parents(names, parent, ages[parent] - ages, rooted=True)


def coalescent(tip_ages: Floats, size: float, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Going back in time, each pair of the lineages sampled so far meets at rate 1 / size."""
    ages, parent = tip_ages.tolist(), [-1] * (2 * len(tip_ages) - 1)
    waiting, now = np.argsort(-tip_ages).tolist(), 0.0
    lineages: list[int] = []
    while len(ages) < len(parent):
        pairs = len(lineages) * (len(lineages) - 1) / 2
        now += rng.exponential(size / pairs) if pairs else np.inf
        if waiting and ages[waiting[-1]] < now:
            now = ages[waiting[-1]]
            lineages.append(waiting.pop())
            continue
        for _ in range(2):
            chosen = int(rng.random() * len(lineages))
            lineages[chosen], lineages[-1] = lineages[-1], lineages[chosen]
            parent[lineages.pop()] = len(ages)
        lineages.append(len(ages))
        ages.append(now)
    return np.array(parent), np.array(ages)


def birth_death(
    tip_ages: Floats, birth: float, death: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """The reconstructed tree given its number of tips, under a flat prior on the time of origin.

    With the tips in a row, the splits between neighbours have independent ages, which exceed t with
    probability 1 / W(t), where W(t) = 1 + birth (exp(rt) - 1) / r and r = birth - death. They are cut at the
    origin, and for dated tips made older than both neighbours.
    """
    num_tips, growth = len(tip_ages), max(birth - death, 1e-9 * birth)
    row = rng.permutation(num_tips)
    youngest = np.maximum(tip_ages[row[:-1]], tip_ages[row[1:]])
    before_origin = rng.random() ** (1 / num_tips)
    below = before_origin * rng.random(num_tips - 1)
    # Solve W(age) = W(youngest) / (1 - below), in a form that neither overflows nor cancels.
    scaled_width = growth / birth * np.exp(-growth * youngest) - np.expm1(-growth * youngest)
    splits = youngest + np.log1p(scaled_width * below / (1 - below)) / growth
    ages = np.concatenate([tip_ages, splits])
    parent, age_of = [-1] * len(ages), ages.tolist()
    open_splits: list[int] = []
    for place, node in enumerate(row.tolist()):
        split = num_tips + place if place < num_tips - 1 else -1
        while open_splits and (split < 0 or age_of[open_splits[-1]] < age_of[split]):
            parent[node] = open_splits[-1]
            node = open_splits.pop()
        parent[node] = split
        open_splits.append(split)
    return np.array(parent), ages


def sampled_through_time(
    birth: float, death: float, proportion: float, num_tips: int, rng: np.random.Generator
) -> Tree:
    """Run the process until it has given `num_tips` samples, starting again whenever it dies out."""
    living: list[int] = []
    for _ in range(MOST_EVENTS):
        if not living:
            parents, times, living, samples, now = [-1], [0.0], [0], [], 0.0
        now += rng.exponential(1 / (len(living) * (birth + death)))
        chosen, event = int(rng.random() * len(living)), rng.random() * (birth + death)
        living[chosen], living[-1] = living[-1], living[chosen]
        node = living.pop()
        times[node] = now
        if event >= death:
            living += [len(parents), len(parents) + 1]
            parents += [node, node]
            times += [now, now]
        elif event < death * proportion:
            samples.append(node)
            if len(samples) == num_tips:
                return _tree_of_samples(np.array(parents), np.array(times), samples)
    raise InputError("this process gives samples too rarely. Raise sampling_proportion or growth_rate.")


def _tree_of_samples(parent: Ints, times: Floats, samples: list[int]) -> Tree:
    is_tip = np.bincount(parent[1:], minlength=len(parent)) == 0
    is_tip[samples] = False
    order = np.concatenate((samples, np.flatnonzero(is_tip), np.unique(parent[1:])))
    number = np.append(np.argsort(order), -1)
    names = [f"t{tip + 1}" for tip in range(len(samples) + is_tip.sum())]
    whole = Tree.from_parents(names, number[parent[order]], (times - times[parent])[order], rooted=True)
    return prune(whole, names[: len(samples)])
