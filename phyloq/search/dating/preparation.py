"""Screen the dates, root the tree, resolve its polytomies and date it roughly."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phyloq.core.arrays import Bools, Ints
from phyloq.core.calendar import Calendar
from phyloq.core.errors import InputError
from phyloq.core.tree import Tree
from phyloq.models.clock.ages import age_limits
from phyloq.models.clock.counts import Counts
from phyloq.models.clock.scatter import estimate_excess
from phyloq.search.dating.outliers import find_outliers
from phyloq.search.dating.poisson import Dating, date_counts
from phyloq.search.dating.polytomies import collapsed, resolve_best
from phyloq.search.dating.rooting import best_root, temporal_signal

SIGNIFICANT = 0.05
TOLERANCE = 0.005
"""How far a fixed tree may put a tip from its date, as a share of the height."""
FEWEST_CHANGES = 0.05
"""A rate is nil if the whole alignment would gather fewer changes than this over the span of the dates."""


@dataclass(frozen=True, eq=False)
class Prepared:
    dating: Dating
    given: Ints
    """The nodes of its tree that were not added to resolve a polytomy."""
    calendar: Calendar
    """Without the dates that are not trusted."""
    stated: Calendar
    outliers: Bools
    signal: tuple[float, float] | None = None
    """The statistic and p-value of the test of temporal signal, if the tips' dates differ."""

    @property
    def lacks_signal(self) -> bool:
        return self.signal is not None and self.signal[1] > SIGNIFICANT

    @cached_property
    def excess(self) -> float:
        """A count's variance over its mean, less 1."""
        return estimate_excess(self.dating.counts, self.calendar, self.dating.rate)


def prepare_dating(
    counts: Counts,
    stated: Calendar,
    rate: float | None,
    likely_rate: float | None,
    *,
    find_root: bool,
    resolving: bool,
    trust_outliers: bool,
) -> Prepared:
    """`rate` is set if it is known. `likely_rate` stands in for it when the dates do not tell it."""
    if rate is None and counts.changes.sum() < 0.5:
        raise InputError("The sequences do not differ, so no clock rate can be estimated. Fix clock.rate.")
    outliers = find_outliers(counts, stated, find_root)
    calendar = stated if trust_outliers else stated.undating(outliers)
    serial = calendar.is_serial and calendar.dated.sum() > 2
    signal = temporal_signal(counts, calendar) if serial else None
    dates_tell = signal is not None and signal[1] <= SIGNIFICANT
    if rate is None and not dates_tell and not calendar.is_calibrated:
        rate = likely_rate
    if find_root and (serial or rate):
        counts = best_root(counts, calendar, rate, resolving)
    elif find_root:
        counts = best_root(counts, Calendar.contemporary(counts.tree.num_tips), 1.0, resolving)
    age_limits(counts.tree, calendar)
    if resolving:
        reduced = collapsed(counts, calendar, keep_root=not find_root)
        dating, given = resolve_best(reduced, calendar, rate)
    else:
        dating, given = date_counts(counts, calendar, rate), np.arange(counts.tree.num_nodes)
    span = calendar.youngest.max() - calendar.oldest.min()
    if (
        rate is None
        and not calendar.is_calibrated
        and dating.rate * span * counts.sites.max() < FEWEST_CHANGES
    ):
        raise InputError(
            "The dates show no temporal signal: later samples are no further from the root than earlier "
            "ones, so nothing sets the time scale. Check the dates and the root, or give clock.rate or a "
            "calibration."
        )
    return Prepared(dating, given, calendar, stated, outliers, signal)


def prepare_fixed(counts: Counts, stated: Calendar, time_tree: Tree) -> Prepared:
    """Take the node ages from a time tree, placed on the calendar where most of its tips say."""
    depths, tips = time_tree.depths(), np.flatnonzero(stated.dated)
    earliest, latest = stated.oldest[tips] + depths[tips], stated.youngest[tips] + depths[tips]
    ends = np.sort(np.concatenate((earliest, latest)))
    root_age = (ends[len(tips) - 1] + ends[len(tips)]) / 2
    slack = TOLERANCE * depths.max()
    if np.mean((latest - slack <= root_age) & (root_age <= earliest + slack)) <= 0.5 or not depths.max():
        raise InputError(
            "With a clock, --fix-lengths needs a time tree, but this tree's lengths do not match the tips' "
            "dates. Leave out --fix-lengths to date it."
        )
    rate = max(counts.changes.sum(), 0.5) / (time_tree.lengths @ counts.sites)
    dating = Dating(counts, float(rate), root_age - depths, rate * time_tree.lengths)
    return Prepared(dating, np.arange(time_tree.num_nodes), stated, stated, np.zeros(len(stated.dated), bool))
