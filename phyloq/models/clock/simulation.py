"""Time trees from the tree priors, and substitutions from a clock."""

from collections.abc import Mapping

import numpy as np

from phyloq.core.errors import InputError
from phyloq.core.random_trees import birth_death, coalescent, named_tree, sampled_through_time
from phyloq.core.tree import Tree
from phyloq.models.parts import Branches, Simulated


def draw_tree(
    model: str, values: Mapping[str, float], num_tips: int, dated: bool, span: float, rng: np.random.Generator
) -> Tree:
    """A coalescent's tips are spread over `span`. A birth-death process dates its own, if `dated`."""
    growth = values.get("growth_rate", 0.0)
    if model == "birth-death":
        death, proportion = values["death_rate"], values["sampling_proportion"]
        if span:
            raise InputError("a birth-death process dates its own samples. Drop --sampling-span.")
        if growth < 0 or growth + death == 0 or (dated and not death):
            raise InputError(
                "to be drawn, it needs a growth_rate of 0 or more, and for dated tips some deaths."
            )
        if dated:
            return sampled_through_time(growth + death, death, proportion, num_tips, rng)
        # Sampling the living leaves the tree of a process with fewer births and the same growth.
        birth = proportion * (growth + death)
        return named_tree(*birth_death(np.zeros(num_tips), birth, birth - growth, rng))
    ages = rng.uniform(0, span, num_tips)
    ages -= ages.min()
    if not growth:
        return named_tree(*coalescent(ages, values["population_size"], rng))
    parent, scaled = coalescent(np.expm1(growth * ages) / growth, values["population_size"], rng)
    if growth * scaled.max() <= -1 or not np.isfinite(scaled).all():
        raise InputError("at this growth_rate the lineages never all meet. Bring it closer to 0.")
    return named_tree(parent, np.log1p(growth * scaled) / growth)


def draw_branches(
    tree: Tree,
    rate: float,
    dispersion: float | None,
    column: str | None,
    present: float | None,
    rng: np.random.Generator,
) -> tuple[Branches, Simulated]:
    """With a `column`, the tips' dates go there: as ages, unless the latest is to be dated `present`."""
    lengths, depths = rate * tree.lengths, tree.depths()
    if dispersion:
        lengths = rng.gamma(lengths / dispersion, dispersion)
    rates = np.divide(lengths, tree.lengths, out=np.full(len(lengths), rate), where=tree.lengths > 0)
    ages = depths.max() - depths
    times = (ages if present is None else present - ages).tolist()
    annotations = {"age" if present is None else "date": times, "rate": [*rates[:-1].tolist(), None]}
    traits = {column: times[: tree.num_tips]} if column else {}
    return Branches(tree.lengths, lengths), Simulated(traits, annotations=annotations)
