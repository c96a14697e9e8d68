"""Branch lengths from node ages and a rate."""

from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.tree import Tree
from phyloq.kernels.clock import relaxed as rows
from phyloq.kernels.clock.heights import measure_branches, pull_back_branches
from phyloq.kernels.clock.relaxed import integrate_lengths, standardised_lengths
from phyloq.models.clock.ages import Ages, branch_durations
from phyloq.models.clock.setup import AGES, DISPERSION, RATE, SCORES, Setup, Start
from phyloq.models.clock.tree_priors import TREE_PRIORS, vague
from phyloq.models.parameters import Parameter
from phyloq.models.parts import Branches, Provider
from phyloq.models.priors import log_density
from phyloq.models.transforms import Positive, Real

LEAST_EXCESS = 1e-4
"""Of a count's variance over its mean: a relaxed clock that is strict to all intents."""


class StrictClock(Provider):
    """Under ML a calibration's density is part of the likelihood, and under MCMC of the prior."""

    section = "clock"

    def __init__(self, tree: Tree, setup: Setup, start: Start) -> None:
        self.tree, self.setup, self.start = tree, setup, start
        height, rate = float(np.ptp(start.ages)), float(start.values[RATE][0])
        self._ages = Ages(tree, setup.calendar, height)
        if setup.fixed_ages:
            self._ages.fix(start.ages)
        self._layout = (tree.parent, self._ages.free, self._ages.fixed)
        self._densities = [(node, each) for node, each in setup.calendar.calibrated(tree) if each.density]
        exposures = np.append(start.sites[:-1] * rate, 0.0)
        expected = exposures * branch_durations(tree, start.ages)
        stiffness = exposures**2 / (np.maximum(expected, start.changes) + 1)
        ages = start.ages[self._ages.free]
        labels = tuple(map(str, self._ages.free.tolist()))
        information = self._ages.information(ages, stiffness)
        self.parameters = [
            self._configured(replace(vague(RATE, rate), information=expected.sum() + 1), setup.rate),
            Parameter(AGES, self._ages, ages, None, labels, information, reported=False),
        ]
        self._prior, self._undated = None, np.flatnonzero(~setup.calendar.dated)
        known = start.ages[: tree.num_tips][setup.calendar.dated]
        self._sampling_times = known.mean(), known.std() or height / 4
        if setup.sampling and not setup.fixed_ages:
            serial = setup.calendar.is_serial
            self._prior = TREE_PRIORS[setup.tree_prior](tree, height, serial, setup.tree_settings)
            self.parameters += [
                each if each.given else replace(each, value=start.values.get(each.name, each.value))
                for each in self._prior.parameters
            ]

    def _configured(self, parameter: Parameter, setting: Any) -> Parameter:
        if parameter.name in self.setup.corrected:
            return replace(parameter, fixed=True, counted=True)
        return parameter.configured(setting)

    def rebind(self, tree: Tree) -> Self:
        if not np.array_equal(tree.parent, self.tree.parent):
            raise ValueError("a clock keeps the topology that it was prepared on")
        return type(self)(tree, self.setup, self.start)

    def held_at(self, ages: Floats, values: Values) -> tuple[Self, Values]:
        """The clock of an ML fit with these ages fixed, and `values` as that clock needs them."""
        setup = replace(self.setup, fixed_ages=True, sampling=False)
        clock = type(self)(self.tree, setup, replace(self.start, ages=ages, values=values))
        return clock, values | {AGES: np.empty(0)}

    def ages(self, values: Values) -> Floats:
        """Of every node."""
        return self._ages.all_ages(values[AGES])

    def branches(self, values: Values) -> Branches:
        return Branches(*measure_branches(values[AGES], values[RATE][0], *self._layout))

    def _chain(
        self, values: Values, durations: Floats, for_durations: Floats, for_expected: Floats
    ) -> Values:
        for_ages, for_rate = pull_back_branches(
            for_durations, for_expected, durations, values[RATE][0], self.tree.parent, self._ages.free
        )
        return {AGES: for_ages, RATE: for_rate}

    def pull_back(self, values: Values, branches: Branches, gradient: Branches) -> Values:
        gradients = self._chain(values, branches.durations, *gradient)
        if self._densities and not self.setup.sampling:
            gradients[AGES] += self._calibrate(self.ages(values))[1][self._ages.free]
        return gradients

    def _calibrate(self, ages: Floats) -> tuple[float, Floats]:
        total, for_ages = 0.0, np.zeros(len(ages))
        for node, calibration in self._densities:
            assert calibration.density
            density, gradient = log_density(calibration.density, ages[node : node + 1] - calibration.offset)
            total += density
            for_ages[node] += gradient[0]
        return total, for_ages

    def log_likelihood(self, values: Values, branches: Branches) -> float:
        return self._calibrate(self.ages(values))[0] if self._densities and not self.setup.sampling else 0.0

    def log_prior(self, values: Values) -> tuple[float, Values]:
        if self._prior is None:
            return 0.0, {}
        ages = self.ages(values)
        total, gradients, for_ages = self._prior.log_density(values, ages)
        if self._densities:
            density, gradient = self._calibrate(ages)
            total, for_ages = total + density, for_ages + gradient
        if len(self._undated):
            # Like the other dates, with Student's tails. A flat prior on each would favour a slow clock.
            centre, scale = self._sampling_times
            scores = (ages[self._undated] - centre) / scale
            total -= 2.5 * np.log1p(scores**2 / 4).sum()
            for_ages[self._undated] -= 5 * scores / (4 + scores**2) / scale
        gradients[AGES] = for_ages.take(self._ages.free)
        return total, gradients

    def summarise(self, values: Values, branches: Branches) -> dict[str, float]:
        ages, calendar = self.ages(values), self.setup.calendar
        return {
            **super().summarise(values, branches),
            **(self._prior.derived(values) if self._prior else {}),
            f"tree.root_{calendar.unit}": float(calendar.reported(ages[-1])),
            "tree.height": float(ages[-1] - ages.min()),
            "tree.length": float(branches.durations.sum()),
        }

    def branch_rates(self, values: Values) -> Floats:
        """Substitutions per site and unit of time on each branch."""
        return np.full(self.tree.num_nodes, values[RATE][0])

    def spec(self, values: Values) -> dict[str, Any]:
        section = {**self.setup.written, "rate": float(values[RATE][0])}
        if self._prior:
            fitted = {
                each.name.removeprefix("tree."): values[each.name][0] for each in self._prior.parameters
            }
            section["tree"] = {"prior": {"model": self.setup.tree_prior, **fitted}}
        return section


class RelaxedClock(StrictClock):
    """Gamma-distributed substitutions, integrated out under ML and sampled as scores under MCMC."""

    def __init__(self, tree: Tree, setup: Setup, start: Start) -> None:
        super().__init__(tree, setup, start)
        basal, changes = tree.children_of(tree.root).tolist(), start.changes.copy()
        self._pair = (basal[0], basal[1]) if len(basal) == 2 and setup.reversible else (-1, -1)
        if self._pair[0] >= 0:
            changes[basal[0]] += changes[basal[1]]
        # Leaving one change to the exact likelihood makes the integral exact for a change that could as
        # well have happened on another branch.
        self._changes = np.round(changes) if setup.sampling else np.floor(changes - 0.3).clip(0)
        self._sites = start.sites
        self._scored = np.setdiff1d(np.arange(tree.root), self._pair[1:])
        self._last: tuple[tuple[Floats, ...], tuple[float, Floats, Floats]] | None = None
        typical = start.values[RATE][0] * branch_durations(tree, start.ages)[:-1].mean()
        dispersion = replace(
            vague(DISPERSION, 0.3 * typical, 2.0),
            transform=Positive(1, LEAST_EXCESS / start.sites.max().clip(1), 1e3),
            value=start.values[DISPERSION],
            information=tree.num_tips / 4,
            hierarchical=True,
        )
        self.parameters.insert(1, self._configured(dispersion, setup.dispersion))
        if setup.sampling:
            size, labels = len(self._scored), tuple(map(str, self._scored.tolist()))
            self.parameters.append(
                Parameter(SCORES, Real(size), np.zeros(size), None, labels, reported=False)
            )

    def tempered(self, power: float) -> Self:
        clock = copy(self)
        clock._changes, clock._sites, clock._last = power * self._changes, power * self._sites, None
        return clock

    def _table(self, values: Values) -> tuple[float, Floats, Floats]:
        """The kernels' term and table, and the durations. One evaluation of the model asks three times."""
        key, last = (
            (values[AGES], values[RATE], values[DISPERSION], values.get(SCORES, self._changes)),
            self._last,
        )
        if last and all(new is old for new, old in zip(key, last[0], strict=True)):
            return last[1]
        durations, expected = super().branches(values)
        arguments: Any = (expected, values[DISPERSION][0], self._changes, self._sites, *self._pair)
        term, table = (
            standardised_lengths(values[SCORES], *arguments)
            if self.setup.sampling
            else integrate_lengths(*arguments)
        )
        self._last = key, (term, table, durations)
        return term, table, durations

    def branches(self, values: Values) -> Branches:
        _, table, durations = self._table(values)
        return Branches(durations, table[rows.LENGTH])

    def pull_back(self, values: Values, branches: Branches, gradient: Branches) -> Values:
        table, for_lengths = self._table(values)[1], gradient.substitutions
        for_expected = for_lengths * table[rows.LENGTH_BY_EXPECTED]
        for_dispersion = for_lengths @ table[rows.LENGTH_BY_DISPERSION]
        if not self.setup.sampling:
            for_expected += table[rows.TERM_BY_EXPECTED]
            for_dispersion += table[rows.TERM_BY_DISPERSION].sum()
        gradients = super().pull_back(values, branches, Branches(gradient.durations, for_expected))
        gradients[DISPERSION] = np.array([for_dispersion])
        if self.setup.sampling:
            gradients[SCORES] = (for_lengths * table[rows.LENGTH_BY_SCORE]).take(self._scored)
        return gradients

    def log_likelihood(self, values: Values, branches: Branches) -> float:
        return (
            0.0 if self.setup.sampling else self._table(values)[0] + super().log_likelihood(values, branches)
        )

    def log_prior(self, values: Values) -> tuple[float, Values]:
        if not self.setup.sampling:
            return 0.0, {}
        term, table, durations = self._table(values)
        total, gradients = super().log_prior(values)
        own = self._chain(values, durations, np.zeros(len(durations)), table[rows.TERM_BY_EXPECTED])
        own[AGES] += gradients.get(AGES, 0.0)
        own[DISPERSION] = table[rows.TERM_BY_DISPERSION].sum(keepdims=True)
        own[SCORES] = table[rows.TERM_BY_SCORE].take(self._scored)
        return total + term, gradients | own

    def branch_rates(self, values: Values) -> Floats:
        """Under ML, each branch's mean rate given the data."""
        durations, lengths = self.branches(values)
        rate, dispersion = values[RATE][0], values[DISPERSION][0]
        if not self.setup.sampling:
            changes, pair = np.round(self.start.changes), list(self._pair)
            if pair[0] >= 0:
                changes[pair] = changes[pair].sum() * durations[pair] / max(durations[pair].sum(), 1e-300)
            lengths = (rate * durations + dispersion * changes) / (1 + dispersion * self.start.sites)
        return np.divide(lengths, durations, out=np.full(len(lengths), rate), where=durations > 0)

    def spec(self, values: Values) -> dict[str, Any]:
        return super().spec(values) | {"dispersion": float(values[DISPERSION][0])}
