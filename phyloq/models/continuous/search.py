"""The search for the highest peak of the likelihood over the drift.

An oscillating drift can match chance patterns at particular split times, so the likelihood may have as many
peaks as a periodogram. Random starts find the main ones. Hops, which give one block of a good drift a new
frequency, then move between them.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.editing import prune
from phyloq.models.branches import FixedBranches
from phyloq.models.continuous.drifts import BASIS, PULL, SPIN, TILT, Sheared
from phyloq.models.model import Model
from phyloq.models.parts import Maximiser

if TYPE_CHECKING:
    from phyloq.models.continuous.component import Continuous

SAME_PEAK = 0.1
"""In log units."""
_FORMS = ("diagonal", "symmetric", "orthogonal", "general")
_ROUGH = 1e-2
"""The tolerance while exploring. The best peaks are then climbed in full."""
_OUT_OF_REACH = 20.0
"""A submodel that one climb leaves this far behind is not searched further."""
_SAMPLE_TIPS = 1000
_MAX_STARTS = 150


@dataclass(frozen=True, eq=False)
class _Peak:
    height: float
    drift: Floats
    """In the user's units."""
    others: Values


def search(
    component: "Continuous", model: Model, maximise: Maximiser, rng: np.random.Generator
) -> Iterator[Values]:
    """The best start that a search finds, with the model's other parts left out and the lengths held."""
    design, tree = component.design, model.fitted_tree(model.values)
    alone = component if np.array_equal(tree.lengths, component.tree.lengths) else component.rebind(tree)
    searcher = _Searcher(alone, maximise, int(rng.integers(2**63)))
    form = design.drift_form if component.size > 1 else "diagonal"
    standardize = design.standardize or form in ("general", "diagonal")
    peak = searcher.best(form, standardize) if design.thorough else searcher.quick(form, standardize)
    component.peaks = searcher.heights.get((form, standardize), [])
    yield peak.others | component.drift.nearest(peak.drift / component.scales.drift_unit)


class _Searcher:
    """Each form has a random stream of its own, so that it is searched alike as a model and as a submodel."""

    def __init__(self, component: "Continuous", maximise: Maximiser, seed: int) -> None:
        self.full, self.maximise, self.seed = component, maximise, seed
        self.sample = _sample_of(component, np.random.default_rng(seed))
        self.heights: dict[tuple[str, bool], list[float]] = {}
        self._quick: dict[tuple[str, bool], _Peak] = {}
        self._best: dict[tuple[str, bool], _Peak] = {}
        self._identity = np.eye(component.size) / component.scales.height

    def _climb(
        self, form: str, standardize: bool, drift: Floats, others: Values, rough: bool = True
    ) -> _Peak:
        base = self.sample if rough else self.full
        own = base.drift_of_form("sheared" if form == "general" else form, standardize)
        own.start_at(drift / base.scales.drift_unit, given=False)
        component = base.with_drift(own)
        if rough:
            component.likelihood = copy.copy(base.likelihood)
            component.likelihood.least_damping = 1e-7
        model = Model(FixedBranches(base.tree), [component])
        estimate = self.maximise(model, others, tolerance=_ROUGH) if rough else self.maximise(model, others)
        names = estimate.values.keys() - {parameter.name for parameter in own.parameters}
        others = {name: estimate.values[name] for name in names}
        return _Peak(estimate.log_likelihood, component.drift_matrix(estimate.values), others)

    def _submodels(self, form: str, standardize: bool) -> list[tuple[str, bool]]:
        if form == "general":  # The orthogonal form depends on the traits' units, and this one does not.
            return [("orthogonal", True), ("orthogonal", False)]
        return {"orthogonal": [("symmetric", standardize)], "symmetric": [("diagonal", True)]}.get(form, [])

    def quick(self, form: str, standardize: bool) -> _Peak:
        """One rough climb from the next simpler form, with pull enough that none is stuck at 0."""
        if (form, standardize) not in self._quick:
            simpler = [self.quick(*submodel) for submodel in self._submodels(form, standardize)[:1]]
            drift, others = (simpler[0].drift, simpler[0].others) if simpler else (-self._identity, {})
            self._quick[form, standardize] = self._climb(
                form, standardize, drift - 0.1 * self._identity, others
            )
        return self._quick[form, standardize]

    def best(self, form: str, standardize: bool) -> _Peak:
        """The highest peak found, which is never below that of a submodel."""
        if (form, standardize) not in self._best:
            peaks = self._explore(form, standardize)
            self.heights[form, standardize] = [peak.height for peak in peaks]
            near = [peak for peak in _distinct(peaks)[:3] if peak.height > peaks[0].height - 1]
            climbed = [self._climb(form, standardize, peak.drift, peak.others, False) for peak in near]
            for submodel in self._submodels(form, standardize):
                if self.quick(*submodel).height > peaks[0].height - _OUT_OF_REACH:
                    rival = self.best(*submodel)
                    if rival.height > _highest(climbed).height:
                        climbed += [rival, self._climb(form, standardize, rival.drift, rival.others, False)]
            self._best[form, standardize] = _highest(climbed)
        return self._best[form, standardize]

    def _explore(self, form: str, standardize: bool) -> list[_Peak]:
        """Rough peaks, highest first. It ends early if a third of the fresh starts agree on the best."""
        rng, sample = np.random.default_rng([self.seed, _FORMS.index(form)]), self.sample
        turns, unit = form in ("orthogonal", "general"), sample.scales.drift_unit
        blocks = Sheared(sample.scales, sample.drift_of_form(form, standardize).frame)
        tips = sample.tree.lengths[: sample.tree.num_tips]
        fastest = np.clip(6 * sample.scales.height / max(np.median(tips), 1e-300), 20, 500)
        work = max(1, sample.tree.num_tips / 100 * (sample.size / 6) ** 3)
        limit = max(16, _MAX_STARTS / work) * {"general": 1, "orthogonal": 0.6}.get(form, 0.15)

        fresh = [self.quick(form, standardize)]
        if form == "diagonal":  # Brownian motion, strong pull, and white noise.
            pulls = np.array([0, 10, sample.scales.height / sample.scales.shortest])
            fresh += [self._climb(form, standardize, -pull * self._identity, {}) for pull in pulls]
        peaks, least = list(fresh), 12 if turns else 4
        while len(peaks) < max(limit, least) and (sample.size > 1 or len(peaks) < least):
            agreeing = sum(peak.height > _highest(peaks).height - SAME_PEAK for peak in fresh)
            if len(fresh) >= least and 3 * agreeing >= len(fresh):
                break
            if turns and len(fresh) >= least and len(peaks) % 5:
                parents = _distinct(peaks)
                parent = parents[min(rng.geometric(0.3), len(parents)) - 1]
                peaks.append(
                    self._climb(form, standardize, _hop(blocks, parent.drift / unit, fastest, rng) * unit, {})
                )
            else:
                drift = _random_drift(blocks.frame, fastest if turns else 0.0, rng)
                fresh.append(self._climb(form, standardize, drift * unit, {}))
                peaks.append(fresh[-1])
        return sorted(peaks, key=lambda peak: -peak.height)


def _highest(peaks: list[_Peak]) -> _Peak:
    return max(peaks, key=lambda peak: peak.height)


def _distinct(peaks: list[_Peak]) -> list[_Peak]:
    """Highest first, without those that are as good as the same as a higher one."""
    kept: list[_Peak] = []
    for peak in sorted(peaks, key=lambda peak: -peak.height):
        if not kept or peak.height < kept[-1].height - SAME_PEAK:
            kept.append(peak)
    return kept


def _random_drift(frame: Floats, fastest: float, rng: np.random.Generator) -> Floats:
    """For standardised traits and a height of 1. `fastest` bounds the angular frequency, roughly."""
    size, noise = len(frame), rng.normal(size=frame.shape)
    speed = fastest ** rng.uniform(0.2, 1) / np.sqrt(2.5 * size)
    pulls = np.exp(rng.normal(0, 1, size) if fastest else rng.normal(1, 2, size))
    return frame @ (speed * (noise - noise.T) - np.diag(pulls)) @ np.linalg.inv(frame)


def _hop(blocks: Sheared, drift: Floats, fastest: float, rng: np.random.Generator) -> Floats:
    """A drift in the same planes, straightened and damped, with a new frequency in one of them."""
    values = blocks.nearest(drift)
    left, _, right = np.linalg.svd(values[BASIS].reshape(drift.shape) + 0.1 * rng.normal(size=drift.shape))
    values[SPIN][rng.integers(len(values[SPIN]))] = rng.normal(0, fastest / 2)
    values[PULL] = values[PULL].clip(0.3 / blocks.scales.height)
    return blocks.matrix(values | {TILT: values[TILT] / 2, BASIS: (left @ right).ravel()})


def _sample_of(component: "Continuous", rng: np.random.Generator) -> "Continuous":
    """The component on few enough tips to explore quickly. Those with most values are preferred."""
    design, tree = component.design, component.tree
    if tree.num_tips <= 2 * _SAMPLE_TIPS:
        return component
    seen = ~np.isnan(design.values)
    weights = (seen / seen.sum(axis=0)).sum(axis=1) + 1e-12
    tips = np.sort(rng.choice(tree.num_tips, _SAMPLE_TIPS, replace=False, p=weights / weights.sum()))
    errors = None if design.standard_errors is None else design.standard_errors[tips]
    regimes = design.regimes and design.regimes.of_tips(tips)
    design = replace(design, values=design.values[tips], standard_errors=errors, regimes=regimes)
    return type(component)(design, prune(tree, [tree.names[tip] for tip in tips]))
