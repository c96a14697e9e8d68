import numpy as np
import pytest

from phyloq.core.options import SimulateOptions
from phyloq.core.random_trees import random_tree


def heights(num_tips, num_trees=2000, **keywords):
    rng, options = np.random.default_rng(0), SimulateOptions(**keywords)
    return np.array([random_tree(options, num_tips, rng).depths().max() for _ in range(num_trees)])


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"tree_model": "coalescent", "population_size": 3}, 3 * 2 * (1 - 1 / 6)),
        ({"birth_rate": 2}, sum(1 / (2 * lineages) for lineages in range(2, 7))),
    ],
)
def test_the_mean_height_is_the_known_one(keywords, expected):
    drawn = heights(6, **keywords)
    assert drawn.mean() == pytest.approx(expected, abs=4 * drawn.std() / len(drawn) ** 0.5)


def test_birth_and_death_match_a_forward_simulation():
    """Every moment at which the process has four lineages is an equally likely present."""
    rng, ages, weights = np.random.default_rng(1), [], []
    for _ in range(3000):
        now, living = 0.0, [()]  # Each lineage lists the splits that led to it.
        while 0 < len(living) < 16:
            wait = rng.exponential(1 / (1.5 * len(living)))
            if len(living) == 4:
                first = next(steps[0][0] for steps in zip(*living, strict=False) if len(set(steps)) > 1)
                ages.append(now + wait / 2 - first)
                weights.append(wait)
            now, chosen = now + wait, living.pop(rng.integers(len(living)))
            if rng.random() < 2 / 3:
                living += [(*chosen, (now, 0)), (*chosen, (now, 1))]
    expected = np.average(ages, weights=weights)
    assert heights(4, birth_rate=1, death_rate=0.5).mean() == pytest.approx(expected, rel=0.07)


@pytest.mark.parametrize("tree_model", ["birth-death", "coalescent"])
@pytest.mark.parametrize("span", [0, 1000])
def test_a_tree_is_binary_with_positive_lengths_and_its_span(tree_model, span):
    options = SimulateOptions(tree_model=tree_model, sampling_span=span, death_rate=5)
    tree = random_tree(options, 500, np.random.default_rng(0))
    assert set(np.diff(tree.child_start)[500:]) == {2}
    assert tree.lengths[:-1].min() > 0
    assert np.ptp(tree.depths()[:500]) == pytest.approx(span, rel=0.02, abs=1e-9)
