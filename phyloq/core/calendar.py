"""What is known about the ages of nodes. An age is a time before the present, which is the latest sample."""

from dataclasses import dataclass, replace

import numpy as np

from phyloq.core.arrays import Bools, Floats
from phyloq.core.settings import Prior
from phyloq.core.splits import mrca
from phyloq.core.tree import Tree


@dataclass(frozen=True)
class Calibration:
    """The age of the most recent common ancestor of some tips."""

    tips: tuple[int, ...]
    youngest: float
    oldest: float
    mean: float
    variance: float
    """Infinite for a bound on one side only."""
    density: Prior | None = None
    """Of the age less `offset`."""
    offset: float = 0.0


@dataclass(frozen=True, eq=False)
class Calendar:
    youngest: Floats
    oldest: Floats
    """For each tip: equal if its date is exact, and infinitely far apart if it has none."""
    present: float | None = None
    """The date at age 0, or None if times are not calendar dates."""
    calibrations: tuple[Calibration, ...] = ()

    @classmethod
    def contemporary(cls, num_tips: int) -> "Calendar":
        return cls(np.zeros(num_tips), np.zeros(num_tips))

    @property
    def dated(self) -> Bools:
        return np.isfinite(self.oldest)

    @property
    def is_serial(self) -> bool:
        """Whether some tip is certainly older than another, so that the tips alone set the time scale."""
        return bool(self.youngest.max() > self.oldest.min())

    @property
    def is_calibrated(self) -> bool:
        """Whether the calibrations hold the time scale from both sides."""
        above = any(each.density or each.oldest < np.inf for each in self.calibrations)
        return above and any(each.density or each.youngest > 0 for each in self.calibrations)

    def undating(self, tips: Bools) -> "Calendar":
        youngest, oldest = np.where(tips, -np.inf, self.youngest), np.where(tips, np.inf, self.oldest)
        return replace(self, youngest=youngest, oldest=oldest)

    def calibrated(self, tree: Tree) -> list[tuple[int, Calibration]]:
        return [(mrca(tree, calibration.tips), calibration) for calibration in self.calibrations]

    def bounds(self, tree: Tree) -> tuple[Floats, Floats]:
        """The youngest and oldest age stated for each node itself."""
        youngest, oldest = np.full(tree.num_nodes, -np.inf), np.full(tree.num_nodes, np.inf)
        youngest[: tree.num_tips], oldest[: tree.num_tips] = self.youngest, self.oldest
        for node, calibration in self.calibrated(tree):
            youngest[node] = max(youngest[node], calibration.youngest)
            oldest[node] = min(oldest[node], calibration.oldest)
        return youngest, oldest

    def moments(self, tree: Tree) -> tuple[Floats, Floats]:
        """The mean and variance of the age stated for each node: 0 and infinity where there is none."""
        means, variances = np.zeros(tree.num_nodes), np.full(tree.num_nodes, np.inf)
        tips = np.flatnonzero(self.dated)
        means[tips] = (self.oldest[tips] + self.youngest[tips]) / 2
        variances[tips] = (self.oldest[tips] - self.youngest[tips]) ** 2 / 12
        for node, calibration in self.calibrated(tree):
            if calibration.variance < variances[node]:
                means[node], variances[node] = calibration.mean, calibration.variance
        return means, variances

    def reported(self, ages: Floats) -> Floats:
        """Dates if there is a calendar, and otherwise ages."""
        return ages if self.present is None else self.present - ages

    @property
    def unit(self) -> str:
        """What `reported` gives."""
        return "age" if self.present is None else "date"
