from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import integrate

from phyloq.core.calendar import Calendar
from phyloq.core.errors import InputError
from phyloq.core.random_trees import coalescent, named_tree
from phyloq.core.rooting import unroot
from phyloq.core.settings import Setting
from phyloq.core.splits import clades
from phyloq.io.newick import format_newick, parse_newick
from phyloq.kernels.clock.polytomies import sweep
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.tree_priors import Coalescent
from phyloq.search.dating.poisson import date_counts
from phyloq.search.dating.polytomies import collapsed, resolve_best, resolve_typical
from phyloq.search.dating.preparation import prepare_dating
from phyloq.search.dating.rooting import temporal_signal
from tests.clocks import dated_counts


def prepare(counts, calendar, rate=None, **options):
    options = {"find_root": True, "resolving": True, "trust_outliers": False} | options
    return prepare_dating(counts.on(unroot(counts.tree)), calendar, rate, None, **options)


def basal_clades(tree):
    return {clades(tree)[child] for child in tree.children_of(tree.root)}


@pytest.mark.parametrize("span", [10.0, 0.0])
@pytest.mark.parametrize("seed", range(3))
def test_the_true_root_is_found(seed, span):
    counts, calendar, ages, rate = dated_counts(30, 200, seed, span)
    dating = prepare(counts, calendar, None if span else rate).dating
    assert basal_clades(dating.counts.tree) == basal_clades(counts.tree)
    assert dating.ages[-1] == pytest.approx(ages[-1], rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_resolving_keeps_every_supported_clade_and_fits_at_least_as_well_as_the_truth(seed):
    counts, calendar, _, _ = dated_counts(60, 1.5, seed)
    best, given = resolve_best(collapsed(counts, calendar, keep_root=True), calendar, None)
    assert best.deviance < date_counts(counts, calendar, None).deviance + 0.05
    prior = partial(Coalescent, height=best.height, serial=True, settings={"population_size": Setting()})
    typical = resolve_typical(best, given, calendar, prior, 0.0, np.random.default_rng(0))[0]
    supported = {mask for mask, count in zip(clades(counts.tree), counts.changes, strict=True) if count}
    for dating in (best, typical):
        tree = dating.counts.tree
        assert tree.num_nodes == 119
        assert supported <= set(clades(tree))
        assert (dating.ages[tree.parent[:-1]] > dating.ages[:-1]).all()


def test_sweeps_sample_the_three_resolutions_of_a_trichotomy():
    tip_ages, changes, root = np.array([0.0, 0.5, 1.0]), np.array([2.0, 0, 1, 0, 0]), 3.0

    def density(age, outer):
        durations = np.where(np.arange(3) == outer, root, age) - tip_ages
        return np.prod(durations ** changes[:3]) * np.exp(-0.8 * (durations.sum() + root - age) - 0.5 * age)

    masses = [
        integrate.quad(density, np.delete(tip_ages, outer).max(), root, (outer,))[0] for outer in range(3)
    ]
    parent, children = (
        np.array([3, 3, 4, 4, -1], np.int32),
        np.array([[0, 0]] * 3 + [[0, 1], [2, 3]], np.int32),
    )
    ages, rng, seen = np.append(tip_ages, [2.0, root]), np.random.default_rng(0), np.zeros(3)
    grid, exposures, movable = np.array([0.0, root]), np.full(5, 0.8), np.array([3])
    for swaps, uniforms in zip(rng.integers(4, size=(20000, 3, 2)), rng.random((20000, 5)), strict=True):
        sweep(parent, children, ages, changes, exposures, movable, swaps, grid, -0.5 * grid, uniforms)
        seen += parent[:3] == 4
    assert seen / 20000 == pytest.approx(masses / np.sum(masses), abs=0.02)


@pytest.mark.parametrize("errors", [[100.0], [8.0], [-8.0], [100.0, 100.0, 9.0, -30.0]])
def test_wrong_dates_are_named_and_do_not_move_the_rate(errors):
    counts, calendar, ages, _ = dated_counts(60, 8, 2)
    clean, wrong = prepare(counts, calendar), ages[:60].copy()
    wrong[: len(errors)] += errors
    prepared = prepare(counts, Calendar(wrong, wrong))
    assert np.flatnonzero(prepared.outliers).tolist() == list(range(len(errors)))
    assert prepared.dating.rate == pytest.approx(clean.dating.rate, rel=0.04)
    assert prepared.dating.ages[0] == pytest.approx(ages[0], abs=1.5)


@pytest.mark.parametrize("per_branch", [1.5, 10, 100])
def test_clean_dates_are_left_alone(per_branch):
    assert not any(prepare(*dated_counts(50, per_branch, seed)[:2]).outliers.any() for seed in range(4))


@pytest.mark.parametrize("find_root", [True, False])
@pytest.mark.parametrize("misdated", [False, True])
def test_an_early_sample_beside_the_root_is_an_outlier_only_if_its_branch_is_too_short(misdated, find_root):
    counts, calendar, ages, rate = dated_counts(30, 8)
    tree = counts.tree
    parent = np.concatenate(([tree.num_nodes + 1], tree.parent[:-1] + 1, [tree.num_nodes + 1, -1]))
    lengths = np.concatenate(([rate], tree.lengths[:-1], [(1 if misdated else 41) * rate, 0]))
    grown = replace(tree, names=("old", *tree.names), parent=parent.astype(np.int32), lengths=lengths)
    dates = np.append(ages[-1] + 40, calendar.oldest)
    counts = Counts(unroot(grown) if find_root else grown, np.full(31, 1000.0))
    options = {"find_root": find_root, "resolving": True, "trust_outliers": False}
    prepared = prepare_dating(counts, Calendar(dates, dates), None, None, **options)
    assert np.flatnonzero(prepared.outliers).tolist() == [0] * misdated
    assert prepared.dating.rate == pytest.approx(rate, rel=0.15)


def test_the_signal_test_tells_real_dates_from_shuffled_ones():
    counts, calendar, _, _ = dated_counts(30, 5)
    unrooted = counts.on(unroot(counts.tree))
    assert temporal_signal(unrooted, calendar)[1] == 0.005
    shuffles = [np.random.default_rng(seed).permutation(calendar.oldest) for seed in range(1, 11)]
    assert 0.25 < np.mean([temporal_signal(unrooted, Calendar(ages, ages))[1] for ages in shuffles]) < 0.8


@pytest.mark.parametrize("seed", range(4))
def test_two_clades_with_one_date_each_show_no_signal(seed):
    rng = np.random.default_rng(seed)
    old, young = (named_tree(*coalescent(np.zeros(30), 1.0, rng)) for _ in range(2))
    stems = 12 - 5 - old.depths().max(), 12 - young.depths().max()
    old, young = format_newick(old).strip("; \n"), format_newick(young).strip("; \n").replace("t", "u")
    tree = parse_newick(f"({old}:{stems[0]},{young}:{stems[1]});")
    ages = np.array([5.0 * name.startswith("t") for name in tree.names])
    counts = Counts(unroot(tree.with_lengths(rng.poisson(5 * tree.lengths) / 1000)), np.full(60, 1000.0))
    assert temporal_signal(counts, Calendar(ages, ages))[1] > 0.2


def test_whole_years_still_show_their_signal():
    counts, calendar, _, _ = dated_counts(60, 5)
    years = calendar.oldest.round()
    assert temporal_signal(counts.on(unroot(counts.tree)), Calendar(years, years))[1] == 0.005


def test_dates_that_run_backwards_are_refused():
    counts, calendar, _, _ = dated_counts(30, 5)
    backwards = Calendar(-calendar.oldest, -calendar.oldest)
    with pytest.raises(InputError, match="no temporal signal"):
        prepare_dating(counts, backwards, None, None, find_root=False, resolving=True, trust_outliers=True)


@pytest.mark.parametrize("seed", range(3))
def test_swapped_dates_in_a_ladder_do_not_hide_by_slowing_the_clock(seed):
    counts, calendar, _, _ = dated_counts(400, 0.7, seed, size=0.5)
    rng, wrong = np.random.default_rng(seed), calendar.oldest.copy()
    wrong[:8] = rng.choice(wrong, 8)
    clean, prepared = prepare(counts, calendar), prepare(counts, Calendar(wrong, wrong))
    assert prepared.dating.rate == pytest.approx(clean.dating.rate, rel=0.2)


def test_a_clade_with_one_wrong_year_is_named():
    counts, calendar, _, _ = dated_counts(60, 8, 2)
    mask = next(mask for mask in clades(counts.tree) if mask.bit_count() == 4)
    members = np.array([bool(mask >> tip & 1) for tip in range(60)])
    wrong = calendar.oldest - 8 * members
    assert np.array_equal(prepare(counts, Calendar(wrong, wrong)).outliers, members)
