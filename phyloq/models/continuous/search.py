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
from phyloq.models.continuous.names import BASIS, DRIFT, FREQUENCY, PULL, SPIN, TILT
from phyloq.models.landscape import Rival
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
_CLOSE = 5.0
_SAMPLE_TIPS = 1000, 8000
_MAX_STARTS = 220


class Survey(NamedTuple):
    """What an exploration of the whole tree met."""

    heights: list[float]
    """Of every climb, highest first."""
    num_starts: int
    num_agreeing: int
    """Those of the independent starts that reached the best peak."""
    close: list["_Peak"]
    """The climbs that came within the margin of the best."""


class _Form(NamedTuple):
    name: str
    standardize: bool = True
    """Always, for the forms that do not depend on the traits' units."""

    @property
    def submodels(self) -> list["_Form"]:
        return {
            "general": [_Form("orthogonal"), _Form("orthogonal", False)],
            "orthogonal": [_Form("symmetric", self.standardize)],
            "symmetric": [_Form("diagonal")],
        }.get(self.name, [])


@dataclass(frozen=True, eq=False)
class _Peak:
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
    searcher = _Searcher(alone, maximise, int(rng.integers(2**63)))
    form = _own_form(component)
    if design.setting("drift").value is not None:
        yield {}
    peak = searcher.best(form) if design.thorough else searcher.quick(form)
    component.survey = searcher.surveys.get(form)
    yield peak.values_for(component)


def margin(component: "Continuous") -> float:
    """In log units. Chance peaks stand higher where there are more planes to turn in."""
    return 1.92 * (component.size if component.drift.can_oscillate else 1)


def rivals(
    component: "Continuous", values: Values, maximise: Maximiser, rng: np.random.Generator
) -> list[Rival]:
    """The peaks that the search met; and those with a block reversed, stopped or turning without limit."""
    searcher, form = _Searcher(component, maximise, int(rng.integers(2**63))), _own_form(component)
    hidden = {parameter.name for parameter in component.drift.parameters}
    top = _Peak(component.drift_matrix(values), {name: values[name] for name in values.keys() - hidden})
    peaks = component.survey.close if component.survey else []
    if component.drift.can_oscillate:
        peaks = [*peaks, *searcher.respun(form, top)]
    return [
        Rival(values | peak.values_for(component), _along_ridge(component, values, peak)) for peak in peaks
    ]


def _along_ridge(component: "Continuous", values: Values, peak: _Peak) -> list[dict[str, float]]:
    """The drift's numbers as the rotations that are too fast to be seen stop, or grow in either sense."""
    roots, vectors = np.linalg.eig(peak.drift)
    unseen = np.where(np.abs(roots.imag) > _unseen_speed(component) / 2, 1j * roots.imag, 0)
    if not unseen.any():
        return []
    turning, model = (
        (vectors * unseen @ np.linalg.inv(vectors)).real,
        Model(FixedBranches(component.tree), [component]),
    )
    still, fast, faster = (
        model.summarise(values | replace(peak, drift=peak.drift + share * turning).values_for(component))
        for share in (-1, 0, 9)
    )
    growing = [
        name
        for name in fast
        if name.startswith((DRIFT, FREQUENCY)) and abs(faster[name]) > 5 * abs(fast[name])
    ]
    lower = {name: -np.inf for name in growing if name.startswith(DRIFT)}
    return [
        {name: x for name, x in still.items() if name.startswith(FREQUENCY)},
        lower,
        dict.fromkeys(growing, np.inf),
    ]


def _unseen_speed(component: "Continuous") -> float:
    """An angular frequency at which nearly every branch has many turns."""
    tips = component.tree.lengths[: component.tree.num_tips]
    return 1000 / max(float(np.median(tips)), 1e-3 * component.scales.height)


def _own_form(component: "Continuous") -> _Form:
    name = component.design.drift_form if component.size > 1 else "diagonal"
    return _Form(name, component.design.standardize or name in ("general", "diagonal"))


class _Searcher:
    """Each form has a random stream of its own, so that it is searched alike as a model and as a submodel.

    A large tree is explored on a sample of its tips, and the best peaks are followed through larger ones.
    """

    def __init__(self, component: "Continuous", maximise: Maximiser, seed: int) -> None:
        self.maximise, self.seed, rng = maximise, seed, np.random.default_rng(seed)
        counts = [count for count in _SAMPLE_TIPS if 2 * count < component.tree.num_tips]
        self.samples = [*(_sample_of(component, count, rng) for count in counts), component]
        self.surveys: dict[_Form, Survey] = {}
        self._quick: dict[_Form, _Peak] = {}
        self._shortlists: dict[_Form, list[_Peak]] = {}
        self._judge = min(len(counts), 1)
        self._identity = np.eye(component.size) / component.scales.height

    def _climb(self, form: _Form, start: _Peak, level: int = 0, tolerance: float | None = _ROUGH) -> _Peak:
        """Without a tolerance of its own, the climb is as exact as the fit."""
        sample = self.samples[level]
        if form.name == "general" and level:  # Entries move faster than blocks, but ignore stability.
            start = self._climb(_Form("entries"), start, level, tolerance)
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
        return _Peak(component.drift_matrix(estimate.values), others, estimate.log_likelihood)

    def quick(self, form: _Form) -> _Peak:
        """One rough climb from the next simpler form, with pull enough that none is stuck at 0."""
        if form not in self._quick:
            start = self.quick(form.submodels[0]) if form.submodels else _Peak(-self._identity)
            self._quick[form] = self._climb(form, replace(start, drift=start.drift - 0.1 * self._identity))
        return self._quick[form]

    def _shortlist(self, form: _Form) -> list[_Peak]:
        """The leading rough peaks, on the sample that judges between forms."""
        if form not in self._shortlists:
            peaks = self._explore(form)
            if self._judge:
                peaks = [self._climb(form, peak, self._judge) for peak in _leaders(peaks, 4, _CLOSE)]
            self._shortlists[form] = _leaders(peaks, 3, 1.0)
        return self._shortlists[form]

    def best(self, form: _Form) -> _Peak:
        """The highest peak found. Each submodel that comes close is searched as it would be on its own."""
        last, bar = len(self.samples) - 1, self._shortlist(form)[0].height
        peaks = [self._climb(form, peak, last, None) for peak in self._shortlist(form)]
        for submodel in form.submodels:
            scout = self._climb(submodel, self.quick(submodel), self._judge) if last else self.quick(submodel)
            if scout.height > bar - _OUT_OF_REACH and self._shortlist(submodel)[0].height > bar - _CLOSE:
                rival = self.best(submodel)
                if rival.height > _highest(peaks).height:
                    peaks += [rival, self._climb(form, rival, last, None)]
        return _highest(peaks)

    def respun(self, form: _Form, top: _Peak) -> Iterator[_Peak]:
        """Peaks from new spins for the blocks of the top one. Any that a sample rules out go no further."""
        sample, whole = self.samples[0], self.samples[-1]
        blocks, unit = Sheared(sample.scales, sample.drift_of_form(*form).frame), sample.scales.drift_unit
        values, unseen = blocks.nearest(top.drift / unit), _unseen_speed(whole) * sample.scales.height
        spins, count = values[SPIN], len(values[SPIN])
        changes = [np.where(one, new, spins) for one in np.eye(count) for new in (-spins, 0.0, unseen)]
        slowest = np.argsort(np.argsort(np.abs(spins)))
        changes += [np.where(slowest >= k, unseen * (1 + slowest), spins) for k in range(count - 1)]
        bars = [
            self._climb(form, top, level).height - margin(whole) - _CLOSE
            for level in range(len(self.samples) - 1)
        ]
        for changed in changes:
            peak = _Peak(unit * _straightened(blocks, values | {SPIN: changed}))
            for level, bar in enumerate([*bars, -np.inf]):
                if (peak := self._climb(form, peak, level)).height < bar:
                    break
            else:
                yield peak

    def _explore(self, form: _Form) -> list[_Peak]:
        """Rough peaks, highest first. It ends early if a third of the fresh starts agree on the best."""
        rng, sample = np.random.default_rng([self.seed, _FORMS.index(form.name)]), self.samples[0]
        turns, unit = form.name in ("orthogonal", "general"), sample.scales.drift_unit
        blocks = Sheared(sample.scales, sample.drift_of_form(*form).frame)
        tips = sample.tree.lengths[: sample.tree.num_tips]
        fastest = np.clip(6 * sample.scales.height / max(np.median(tips), 1e-300), 20, 500)
        work = max(1, sample.tree.num_tips / 100 * (sample.size / 6) ** 3)
        limit = max(16, _MAX_STARTS / work) * {"general": 1, "orthogonal": 0.6}.get(form.name, 0.15)

        fresh = [self.quick(form)]
        if form.name == "diagonal":  # Brownian motion, strong pull, and white noise.
            pulls = 0, 10, sample.scales.height / sample.scales.shortest
            fresh += [self._climb(form, _Peak(-pull * self._identity)) for pull in pulls]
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
                start = _Peak(unit * _hop(blocks, parent.drift / unit, fastest, rng))
                peak = self._climb(form, start, 0, _GLANCE)
                peaks.append(self._climb(form, peak) if peak.height > top - _CLOSE else peak)
            else:
                fresh.append(
                    self._climb(form, _Peak(unit * _random_drift(blocks.frame, fastest * turns, rng)))
                )
                peaks.append(fresh[-1])
        if not self._judge:
            heights = sorted((peak.height for peak in peaks), reverse=True)
            agreeing = sum(peak.height > heights[0] - _SAME_PEAK for peak in fresh)
            close = [peak for peak in peaks if peak.height > heights[0] - margin(sample)]
            self.surveys[form] = Survey(heights, len(fresh), agreeing, close)
        return sorted(peaks, key=lambda peak: -peak.height)


def _highest(peaks: list[_Peak]) -> _Peak:
    return max(peaks, key=lambda peak: peak.height)


def _leaders(peaks: list[_Peak], count: int, margin: float) -> list[_Peak]:
    """The highest few that differ from each other, and lie within a margin of the best."""
    best, *rest = sorted(peaks, key=lambda peak: -peak.height)
    kept = [best]
    for peak in rest:
        if best.height - margin < peak.height < kept[-1].height - _SAME_PEAK:
            kept.append(peak)
    return kept[:count]


def _next_parent(peaks: list[_Peak], used: list[float]) -> _Peak:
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
    return _straightened(blocks, values)


def _straightened(blocks: Sheared, values: Values) -> Floats:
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
