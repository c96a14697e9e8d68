"""The search for the highest peak of the likelihood over the drift.

An oscillating drift can match chance patterns at particular split times, so the likelihood may have as many
peaks as a periodogram. Random starts find the main ones. Hops, which give one block of a good drift a new
frequency, then move between them.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.editing import prune
from phyloq.models.branches import FixedBranches
from phyloq.models.continuous.drifts import Sheared
from phyloq.models.continuous.names import BASIS, PULL, SPIN, TILT
from phyloq.models.model import Model
from phyloq.models.parts import Maximiser

if TYPE_CHECKING:
    from phyloq.models.continuous.component import Continuous

_SAME_PEAK = 0.1
"""In log units."""
_FORMS = ("diagonal", "symmetric", "orthogonal", "general")
_GLANCE, _ROUGH = 0.1, 0.01
"""The tolerances for judging a hop, and for exploring. The best peaks are then climbed in full."""
_OUT_OF_REACH = 20.0
"""A submodel that one climb leaves this far behind is not searched."""
CLOSE = 5.0
_SAMPLE_TIPS = 1000, 8000
_MAX_STARTS = 220


class Survey(NamedTuple):
    """What an exploration of the whole tree met."""

    heights: list[float]
    """Of every climb, highest first."""
    num_starts: int
    num_agreeing: int
    """Those of the independent starts that reached the best peak."""
    close: list["Peak"]
    """The climbs that came within the margin of the best."""


class Form(NamedTuple):
    name: str
    standardize: bool = True
    """Always, for the forms that do not depend on the traits' units."""

    @property
    def submodels(self) -> list["Form"]:
        return {
            "general": [Form("orthogonal"), Form("orthogonal", False)],
            "orthogonal": [Form("symmetric", self.standardize)],
            "symmetric": [Form("diagonal")],
        }.get(self.name, [])


@dataclass(frozen=True, eq=False)
class Peak:
    """Or a start, from which to climb to one."""

    drift: Floats
    """In the user's units."""
    others: Values = field(default_factory=dict)
    height: float = -np.inf

    def values_for(self, component: "Continuous") -> Values:
        return self.others | component.drift.nearest(self.drift / component.scales.drift_unit)


def search(
    component: "Continuous", model: Model, maximise: Maximiser, rng: np.random.Generator
) -> Iterator[Values]:
    """Any start of the user's, and the best that a search finds on this component with the lengths held."""
    design, tree = component.design, model.fitted_tree(model.start({}))
    alone = component if np.array_equal(tree.lengths, component.tree.lengths) else component.rebind(tree)
    searcher = Searcher(alone, maximise, int(rng.integers(2**63)))
    form = own_form(component)
    if design.setting("drift").value is not None:
        yield {}
    peak = searcher.best(form) if design.thorough else searcher.quick(form)
    component.survey = searcher.surveys.get(form)
    yield peak.values_for(component)


def own_form(component: "Continuous") -> Form:
    name = component.design.drift_form if component.size > 1 else "diagonal"
    return Form(name, component.design.standardize or name in ("general", "diagonal"))


class Searcher:
    """Each form has a random stream of its own, so that it is searched alike as a model and as a submodel.

    A large tree is explored on a sample of its tips, and the best peaks are followed through larger ones.
    """

    def __init__(self, component: "Continuous", maximise: Maximiser, seed: int) -> None:
        self.maximise, self.seed, rng = maximise, seed, np.random.default_rng(seed)
        counts = [count for count in _SAMPLE_TIPS if 2 * count < component.tree.num_tips]
        self.samples = [*(_sample_of(component, count, rng) for count in counts), component]
        self.surveys: dict[Form, Survey] = {}
        self._quick: dict[Form, Peak] = {}
        self._shortlists: dict[Form, list[Peak]] = {}
        self._judge = min(len(counts), 1)
        self._identity = np.eye(component.size) / component.scales.height

    def climb(self, form: Form, start: Peak, level: int = 0, tolerance: float | None = _ROUGH) -> Peak:
        """Without a tolerance of its own, the climb is as exact as the fit."""
        sample = self.samples[level]
        if form.name == "general" and level:  # Entries move faster than blocks, but ignore stability.
            start = self.climb(Form("entries"), start, level, tolerance)
        own = sample.drift_of_form("sheared" if form.name == "general" else form.name, form.standardize)
        own.start_at(start.drift / sample.scales.drift_unit, given=False)
        component = sample.with_drift(own)
        if tolerance:
            component.likelihood = copy.copy(sample.likelihood)
            component.likelihood.least_damping = 1e-7
        model, others = Model(FixedBranches(sample.tree), [component]), start.others
        estimate = (
            self.maximise(model, others, tolerance=tolerance) if tolerance else self.maximise(model, others)
        )
        names = estimate.values.keys() - {parameter.name for parameter in own.parameters}
        others = {name: estimate.values[name] for name in names}
        return Peak(component.drift_matrix(estimate.values), others, estimate.log_likelihood)

    def quick(self, form: Form) -> Peak:
        """One rough climb from the next simpler form, with pull enough that none is stuck at 0."""
        if form not in self._quick:
            start = self.quick(form.submodels[0]) if form.submodels else Peak(-self._identity)
            self._quick[form] = self.climb(form, replace(start, drift=start.drift - 0.1 * self._identity))
        return self._quick[form]

    def _shortlist(self, form: Form) -> list[Peak]:
        """The leading rough peaks, on the sample that judges between forms."""
        if form not in self._shortlists:
            peaks = self._explore(form)
            if self._judge:
                peaks = [self.climb(form, peak, self._judge) for peak in _leaders(peaks, 4, CLOSE)]
            self._shortlists[form] = _leaders(peaks, 3, 1.0)
        return self._shortlists[form]

    def best(self, form: Form) -> Peak:
        """The highest peak found. Each submodel that comes close is searched as it would be on its own."""
        last, bar = len(self.samples) - 1, self._shortlist(form)[0].height
        peaks = [self.climb(form, peak, last, None) for peak in self._shortlist(form)]
        for submodel in form.submodels:
            scout = self.climb(submodel, self.quick(submodel), self._judge) if last else self.quick(submodel)
            if scout.height > bar - _OUT_OF_REACH and self._shortlist(submodel)[0].height > bar - CLOSE:
                rival = self.best(submodel)
                if rival.height > _highest(peaks).height:
                    peaks += [rival, self.climb(form, rival, last, None)]
        return _highest(peaks)

    def blocks(self, form: Form) -> Sheared:
        """For restating drifts in the traits in which the form holds, on the smallest sample."""
        return Sheared(self.samples[0].scales, self.samples[0].drift_of_form(*form).frame)

    def _explore(self, form: Form) -> list[Peak]:
        """Rough peaks, highest first. It ends early if a third of the fresh starts agree on the best."""
        rng, sample = np.random.default_rng([self.seed, _FORMS.index(form.name)]), self.samples[0]
        turns, unit = form.name in ("orthogonal", "general"), sample.scales.drift_unit
        blocks = self.blocks(form)
        tips = sample.tree.lengths[: sample.tree.num_tips]
        fastest = np.clip(6 * sample.scales.height / max(np.median(tips), 1e-300), 20, 500)
        work = max(1, sample.tree.num_tips / 100 * (sample.size / 6) ** 3)
        limit = max(16, _MAX_STARTS / work) * {"general": 1, "orthogonal": 0.6}.get(form.name, 0.15)

        fresh = [self.quick(form)]
        if form.name == "diagonal":  # Brownian motion, strong pull, and white noise.
            pulls = 0, 10, sample.scales.height / sample.scales.shortest
            fresh += [self.climb(form, Peak(-pull * self._identity)) for pull in pulls]
        peaks, used, least = list(fresh), list[float](), 12 if turns else 4
        while len(peaks) < (max(limit, least) if sample.size > 1 else least):
            top = _highest(peaks).height
            if len(fresh) >= least and 3 * sum(peak.height > top - _SAME_PEAK for peak in fresh) >= len(
                fresh
            ):
                break
            if turns and len(fresh) >= least and len(peaks) % 5:
                parent = _next_parent(peaks, used)
                used.append(parent.height)
                start = Peak(unit * _hop(blocks, parent.drift / unit, fastest, rng))
                peak = self.climb(form, start, 0, _GLANCE)
                peaks.append(self.climb(form, peak) if peak.height > top - CLOSE else peak)
            else:
                fresh.append(self.climb(form, Peak(unit * _random_drift(blocks.frame, fastest * turns, rng))))
                peaks.append(fresh[-1])
        if not self._judge:
            heights = sorted((peak.height for peak in peaks), reverse=True)
            agreeing = sum(peak.height > heights[0] - _SAME_PEAK for peak in fresh)
            close = [peak for peak in peaks if peak.height > heights[0] - self.samples[-1].margin]
            self.surveys[form] = Survey(heights, len(fresh), agreeing, close)
        return sorted(peaks, key=lambda peak: -peak.height)


def _highest(peaks: list[Peak]) -> Peak:
    return max(peaks, key=lambda peak: peak.height)


def _leaders(peaks: list[Peak], count: int, margin: float) -> list[Peak]:
    """The highest few that differ from each other, and lie within a margin of the best."""
    best, *rest = sorted(peaks, key=lambda peak: -peak.height)
    kept = [best]
    for peak in rest:
        if best.height - margin < peak.height < kept[-1].height - _SAME_PEAK:
            kept.append(peak)
    return kept[:count]


def _next_parent(peaks: list[Peak], used: list[float]) -> Peak:
    """The highest peak, less a handicap for each hop that it has had, so that lower ones get their turn."""
    heights = np.array([peak.height for peak in peaks])
    num_hops = np.isclose(heights[:, None], used, rtol=0, atol=1.5 * _SAME_PEAK).sum(axis=1)
    return peaks[np.argmax(heights - 0.25 * num_hops)]


def _random_drift(frame: Floats, fastest: float, rng: np.random.Generator) -> Floats:
    """For standardised traits and a height of 1. `fastest` bounds the angular frequency, roughly."""
    size, noise = len(frame), rng.normal(size=frame.shape)
    speed = fastest ** rng.uniform(0.2, 1) / np.sqrt(2.5 * size)
    pulls = np.exp(rng.normal(0, 1, size) if fastest else rng.normal(1, 2, size))
    return frame @ (speed * (noise - noise.T) - np.diag(pulls)) @ np.linalg.inv(frame)


def _hop(blocks: Sheared, drift: Floats, fastest: float, rng: np.random.Generator) -> Floats:
    """A drift in nearly the same planes, with a new frequency in one of them."""
    values = blocks.nearest(drift)
    values[BASIS] = values[BASIS] + 0.1 * rng.normal(size=drift.size)
    values[SPIN][rng.integers(len(values[SPIN]))] = rng.normal(0, 0.6 * fastest)
    return straightened(blocks, values)


def straightened(blocks: Sheared, values: Values) -> Floats:
    """The drift, damped and with its planes at right angles, as a start that a climb can leave freely."""
    left, _, right = np.linalg.svd(values[BASIS].reshape(blocks.frame.shape))
    pulls = values[PULL].clip(0.3 / blocks.scales.height)
    return blocks.matrix(values | {PULL: pulls, TILT: values[TILT] / 2, BASIS: (left @ right).ravel()})


def _sample_of(component: "Continuous", count: int, rng: np.random.Generator) -> "Continuous":
    """The component on some of its tips. Those with most values are preferred."""
    design, tree = component.design, component.tree
    seen = ~np.isnan(design.values)
    weights = (seen / seen.sum(axis=0)).sum(axis=1) + 1e-12
    tips = np.sort(rng.choice(tree.num_tips, count, replace=False, p=weights / weights.sum()))
    errors = None if design.standard_errors is None else design.standard_errors[tips]
    regimes = design.regimes and design.regimes.of_tips(tips)
    design = replace(design, values=design.values[tips], standard_errors=errors, regimes=regimes)
    return type(component)(design, prune(tree, [tree.names[tip] for tip in tips]))
