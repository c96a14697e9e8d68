import numpy as np
import pytest

from phyloq.core.errors import InputError
from phyloq.models.clock.simulation import draw_branches, draw_tree
from phyloq.models.clock.tree_priors import TREE_PRIORS
from tests.clocks import ages_of
from tests.trees import random_tree

BIRTH_DEATH = {"growth_rate": 1.0, "death_rate": 1.0, "sampling_proportion": 0.3}


@pytest.mark.parametrize(
    ("model", "values", "dated", "span"),
    [
        ("coalescent", {"population_size": 3.0}, True, 5.0),
        ("exponential", {"population_size": 200.0, "growth_rate": 1.0}, True, 2.0),
        ("birth-death", BIRTH_DEATH, False, 0.0),
        ("birth-death", BIRTH_DEATH, True, 0.0),
    ],
)
def test_drawn_trees_follow_the_density(model, values, dated, span):
    """The gradient at the truth has mean 0; nearly so for birth-death trees, which are cut off by size."""
    rng, scores = np.random.default_rng(0), []
    for _ in range(100):
        tree = draw_tree(model, values, 60, dated, span, rng)
        named = {f"tree.{key}": np.array([value]) for key, value in values.items()}
        gradients = TREE_PRIORS[model](tree, 1.0, dated, {}).log_density(named, ages_of(tree))[1]
        scores.append(np.concatenate(list(gradients.values())))
    assert tree.num_nodes == 119
    assert np.abs(np.mean(scores, 0) / np.std(scores, 0)).max() < (0.6 if model == "birth-death" else 0.3)


def test_a_shrinking_population_whose_lineages_never_meet_is_refused():
    with pytest.raises(InputError, match="never all meet"):
        draw_tree(
            "exponential", {"population_size": 100, "growth_rate": -1}, 10, False, 0, np.random.default_rng(0)
        )


def test_relaxed_branches_have_the_stated_mean_and_variance():
    tree = random_tree(5000)
    branches, data = draw_branches(tree, 0.5, 0.02, "date", 2020.0, np.random.default_rng(0))
    expected = 0.5 * tree.lengths
    assert branches.substitutions.sum() == pytest.approx(expected.sum(), rel=0.03)
    assert np.sum((branches.substitutions - expected) ** 2) == pytest.approx(0.02 * expected.sum(), rel=0.1)
    assert data.traits["date"] == pytest.approx(2020 - ages_of(tree)[:5000])
