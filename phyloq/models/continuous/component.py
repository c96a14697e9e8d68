"""Continuous traits as one component of a model."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.findings import Findings
from phyloq.core.settings import Prior, Setting
from phyloq.core.tree import Tree
from phyloq.models.confidence import DROP
from phyloq.models.continuous.design import Design
from phyloq.models.continuous.drifts import Diagonal, Drift, Entries, NoDrift, Orthogonal, Sheared, Symmetric
from phyloq.models.continuous.findings import describe
from phyloq.models.continuous.gauges import gauges
from phyloq.models.continuous.general import General
from phyloq.models.continuous.likelihood import Dynamics, Likelihood, stationary_covariance, with_margin
from phyloq.models.continuous.names import (
    DIFFUSION,
    DRIFT,
    ERROR,
    FREQUENCY,
    HALF_LIFE,
    OPTIMUM,
    ROOT,
    STATIONARY,
)
from phyloq.models.continuous.rivals import rivals
from phyloq.models.continuous.scales import Deviations, Diffusion, Locations, Scales, in_units
from phyloq.models.continuous.search import Survey, search
from phyloq.models.landscape import Gauge, Rival
from phyloq.models.model import Model
from phyloq.models.parameters import Parameter
from phyloq.models.parts import Branches, Component, Evaluation, Maximiser, Outcome, Simulated

_FORMS: dict[str, Callable[[Scales, Floats], Drift]] = {
    "none": NoDrift,
    "diagonal": Diagonal,
    "symmetric": Symmetric,
    "orthogonal": Orthogonal,
}


class Continuous(Component):
    section = "continuous"

    def __init__(self, design: Design, tree: Tree) -> None:
        self.design, self.size = design, len(design.columns)
        self.pairs = tuple(f"{row},{column}" for row in design.columns for column in design.columns)
        self.num_regimes = len(design.regimes.names) if design.regimes else 1
        counts = np.count_nonzero(~np.isnan(design.values), axis=0)
        self.num_observations = int(counts.sum())
        self.scales = _first_scales(design, tree)
        self._log_unit = float((counts - (design.root == "integrated")) @ np.log(self.scales.spread))
        self._bind(tree)
        if self.num_observations:
            self.scales = replace(self.scales, rates=self._brownian_rates())
        self.survey: Survey | None = None
        self._others = self._other_parameters()
        self._use(self._own_drift())

    def _bind(self, tree: Tree) -> None:
        design, scales = self.design, self.scales
        self.tree, self.painting = tree, design.regimes.paint(tree) if design.regimes else None
        self._root_regime = self.painting[-1][0][0] if self.painting else 0
        values = (design.values - scales.centre) / scales.spread
        errors = np.zeros(values.shape) if design.standard_errors is None else design.standard_errors
        known = (errors / scales.spread) ** 2
        self.likelihood = Likelihood(tree, values, known, self.painting, design.root, scales.height)

    def rebind(self, tree: Tree) -> Self:
        other = copy.copy(self)
        other._bind(tree)
        return other

    def _brownian_rates(self) -> Floats:
        """A few steps of EM, of which the first is exact for complete data."""
        likelihood, rates = self.likelihood.with_root("integrated"), np.eye(self.size)
        lengths = np.nan_to_num(self.tree.lengths, nan=0.1).clip(1e-6 * self.scales.height)
        for _ in range(5 if np.isnan(likelihood.values).any() else 1):
            still = Dynamics(
                None, 0 * rates, rates, np.zeros((self.num_regimes + 1, self.size)), 0 * rates[0]
            )
            value, gradient, _ = likelihood.evaluate(still, lengths)
            if math.isfinite(value):
                rates = rates + 2 / self.tree.num_tips * rates @ gradient.diffusion @ rates
        return 0.5 * (rates + rates.T) + 1e-6 * np.diag(rates.diagonal())

    def _setting(self, name: str, unit: Floats, origin: Floats | float = 0.0) -> Setting:
        setting = self.design.setting(name.removeprefix("continuous."))
        return in_units(setting, unit, origin) if self.design.standardize else setting

    def _other_parameters(self) -> list[Parameter]:
        design, scales, count = self.design, self.scales, self.tree.num_tips
        rates = scales.rates * scales.diffusion_unit
        prior = Prior("lkj", {"concentration": 1.0, "shape": 0.5, "rate": 0.1 / rates.diagonal()})
        transform = Diffusion(scales.spread[:, None] * scales.frame / np.sqrt(scales.height))
        diffusion = Parameter(DIFFUSION, transform, rates.ravel(), prior, self.pairs, count)
        parameters = [diffusion.configured(self._setting(DIFFUSION, scales.spread**2))]
        if design.model == "OU":
            prefixes = [f"{name}," for name in design.regimes.names] if design.regimes else [""]
            parameters.append(self._locations(OPTIMUM, prefixes))
        if design.root == "value":
            parameters.append(self._locations(ROOT, [""]))
        if "measurement_error" in design.settings:
            prior, deviations = Prior("normal", {"mean": 0.0, "sd": scales.spread}), Deviations(scales.spread)
            error = Parameter(ERROR, deviations, 0.1 * scales.spread, prior, design.columns, 10.0 * count)
            parameters.append(error.configured(self._setting(ERROR, scales.spread)))
        return parameters

    def _locations(self, name: str, prefixes: list[str]) -> Parameter:
        centre, spread = np.tile([self.scales.centre, self.scales.spread], len(prefixes))
        labels = tuple(prefix + column for prefix in prefixes for column in self.design.columns)
        prior = Prior("student_t", {"degrees": 4.0, "location": centre, "scale": 3 * spread})
        parameter = Parameter(name, Locations(len(prefixes), self.scales), centre, prior, labels, 10.0)
        return parameter.configured(self._setting(name, spread, centre))

    def drift_of_form(self, form: str, standardize: bool) -> Drift:
        """With default priors, and no start. `sheared` and `entries` are general forms for the search."""
        scales = self.scales
        if form == "general":
            return General(scales, self.pairs)
        if form in ("sheared", "entries"):
            return (Sheared if form == "sheared" else Entries)(scales, scales.frame)
        units = np.ones(self.size) if standardize else scales.spread / np.exp(np.log(scales.spread).mean())
        return _FORMS[form](scales, np.diag(1 / units))

    def _own_drift(self) -> Drift:
        design, unit = self.design, self.scales.drift_unit
        setting = design.setting("drift")
        form = "none" if design.model == "BM" else "general" if setting.fixed else design.drift_form
        drift, given = self.drift_of_form(form, design.standardize), setting.value is not None
        start = -np.diag(np.linspace(1, 1.2, self.size))
        drift.start_at(start if setting.value is None else setting.value.reshape(unit.shape) / unit, given)
        if form == "general":
            setting = self._setting(DRIFT, unit.ravel() * self.scales.height)
            drift.parameters[0] = drift.parameters[0].configured(setting)
        elif setting.prior:
            drift.parameters[0] = replace(drift.parameters[0], prior=setting.prior)
        return drift

    def _use(self, drift: Drift) -> None:
        self.drift, self.parameters = drift, [*drift.parameters, *self._others]
        self.has_own_start = any(not parameter.fixed for parameter in drift.parameters)

    def with_drift(self, drift: Drift) -> Self:
        other = copy.copy(self)
        other._use(drift)
        return other

    def brownian(self) -> "Continuous":
        """The limit of no pull, for a root that is a point."""
        design, settings = self.design, dict(self.design.settings)
        if (
            design.root == "optimum"
            and (optimum := design.setting("optimum")).fixed
            and optimum.value is not None
        ):
            settings["root"] = Setting(optimum.value.reshape(-1, self.size)[self._root_regime], fixed=True)
        settings["drift"] = Setting()
        return Continuous(
            replace(design, model="BM", root="value", regimes=None, settings=settings), self.tree
        )

    def dynamics(self, values: Values, dense: bool = False) -> Dynamics:
        scales, size = self.scales, self.size
        optima = np.zeros((self.num_regimes + 1, size))
        if OPTIMUM in values:
            optima[:-1] = (values[OPTIMUM].reshape(-1, size) - scales.centre) / scales.spread
        optima[-1] = (
            (values[ROOT] - scales.centre) / scales.spread if ROOT in values else optima[self._root_regime]
        )
        errors = (values[ERROR] / scales.spread) ** 2 if ERROR in values else np.zeros(size)
        basis, drift = (None, self.drift.matrix(values)) if dense else self.drift.factors(values)
        return Dynamics(
            basis, drift, values[DIFFUSION].reshape(size, size) / scales.diffusion_unit, optima, errors
        )

    def log_likelihood(self, values: Values, lengths: Floats) -> float:
        return self.likelihood.evaluate(self.dynamics(values), lengths, gradients=False)[0] - self._log_unit

    def evaluate(self, values: Values, lengths: Floats) -> Evaluation:
        dynamics, scales = self.dynamics(values), self.scales
        value, gradient, for_lengths = self.likelihood.evaluate(dynamics, lengths)
        if value == -math.inf:
            zeros = {parameter.name: np.zeros(len(parameter.value)) for parameter in self.parameters}
            return Evaluation(value, zeros, np.zeros(len(lengths)))
        gradients = self.drift.pull_back(values, dynamics.basis, gradient.basis, gradient.drift)
        gradients[DIFFUSION] = (gradient.diffusion / scales.diffusion_unit).ravel()
        for_optima = gradient.optima / scales.spread
        if ROOT in values:
            gradients[ROOT] = for_optima[-1]
        else:
            for_optima[self._root_regime] += for_optima[-1]
        if OPTIMUM in values:
            gradients[OPTIMUM] = for_optima[:-1].ravel()
        if ERROR in values:
            gradients[ERROR] = gradient.errors * 2 * values[ERROR] / scales.spread**2
        return Evaluation(value - self._log_unit, gradients, for_lengths)

    def starts(self, model: Model, maximise: Maximiser, rng: np.random.Generator) -> Iterator[Values]:
        if self.has_own_start:
            yield from search(self, model, maximise, rng)

    @property
    def margin(self) -> float:
        """Chance peaks stand higher where there are more planes to turn in."""
        return self.has_own_start * DROP * (self.size if self.drift.can_oscillate else 1)

    def rivals(self, values: Values, maximise: Maximiser) -> Iterator[Rival]:
        return rivals(self, values, maximise)

    def gauges(self) -> dict[str, Gauge]:
        return gauges(self)

    def update(self, values: Values, lengths: Floats, rng: np.random.Generator) -> Values:
        """Jump between rotations of another sense or speed, which level tips hardly tell apart."""
        if not (self.has_own_start and self.drift.can_oscillate and self.size > 1):
            return {}
        diffusion = values[DIFFUSION].reshape(self.size, self.size) / self.scales.diffusion_unit
        changes, height = dict[str, Floats](), self.log_likelihood(values, lengths)
        for propose in self.drift.jumps(values, diffusion, rng):
            proposed, log_ratio = propose(values | changes)
            new_height = self.log_likelihood(values | changes | proposed, lengths)
            if -rng.exponential() < new_height - height + log_ratio:
                changes, height = proposed, new_height
        return changes

    def drift_matrix(self, values: Values) -> Floats:
        """In the user's units."""
        if DRIFT in values:
            return values[DRIFT].reshape(self.size, self.size)
        return self.drift.matrix(values) * self.scales.drift_unit

    def eigenvalues(self, values: Values) -> np.ndarray:
        """Slowest first."""
        roots = np.linalg.eigvals(self.drift.factors(values)[1]) / self.scales.height
        return np.sort_complex(roots if self.drift.can_oscillate else roots.real)[::-1]

    def stationary(self, values: Values) -> Floats:
        dynamics = self.dynamics(values, dense=True)
        unit = self.scales.diffusion_unit * self.scales.height
        return stationary_covariance(with_margin(dynamics.drift), dynamics.diffusion) * unit

    def summarise(self, values: Values, branches: Branches) -> dict[str, float]:
        own = super().summarise(values, branches)
        if self.design.model == "BM":
            return own

        def named(name: str, labels: Any, numbers: Floats) -> dict[str, float]:
            return {f"{name}[{label}]": x for label, x in zip(labels, numbers.tolist(), strict=False)}

        try:
            drift, roots, stationary = (
                self.drift_matrix(values),
                self.eigenvalues(values),
                self.stationary(values),
            )
        except np.linalg.LinAlgError:  # A profile may probe coordinates that overflow.
            drift = stationary = np.full((self.size, self.size), np.nan)
            roots = drift[0] * (1 + 1j)
        if isinstance(self.drift, Diagonal):
            summary = named(DRIFT, self.pairs[:: self.size + 1], drift.diagonal())
        else:
            summary = named(DRIFT, self.pairs, drift.ravel())
        summary |= own | named(STATIONARY, self.pairs, stationary.ravel())
        summary |= named(HALF_LIFE, range(1, self.size + 1), math.log(2) / np.maximum(-roots.real, 1e-300))
        if self.drift.can_oscillate:
            cycles = np.sort(roots.imag)[::-1] / (2 * np.pi)
            summary |= named(FREQUENCY, range(1, self.size // 2 + 1), cycles + 0.0)
        return summary

    def findings(self, outcome: Outcome) -> Findings:
        return describe(self, outcome)

    def spec(self, values: Values) -> dict[str, Any]:
        design, size = self.design, self.size
        spec: dict[str, Any] = {"columns": list(design.columns), "model": design.model}
        if design.model == "OU":
            optima = values[OPTIMUM].reshape(-1, size).tolist()
            drift = self.drift_matrix(values)
            if not design.setting("drift").fixed:
                drift = with_margin(drift / self.scales.drift_unit) * self.scales.drift_unit
            spec |= {"drift_form": design.drift_form, "drift": drift.tolist()}
            spec["optimum"] = (
                dict(zip(design.regimes.names, optima, strict=True)) if design.regimes else optima[0]
            )
        diffusion = values[DIFFUSION].reshape(size, size)
        spec["diffusion"] = (0.5 * (diffusion + diffusion.T)).tolist()
        spec["root"] = values[ROOT].tolist() if ROOT in values else design.root
        spec |= design.written
        if ERROR in values:
            known, error = spec.get("measurement_error", {}), values[ERROR].tolist()
            plain = not known and design.setting("measurement_error").fixed
            spec["measurement_error"] = error if plain else known | {"extra": error}
        return spec | ({"standardize": True} if design.standardize else {})

    def simulate(self, values: Values, lengths: Floats, rng: np.random.Generator, history: bool) -> Simulated:
        design, dynamics, num_tips = self.design, self.dynamics(values, dense=True), self.tree.num_tips
        states = self.scales.centre + self.scales.spread * self.likelihood.draw(dynamics, lengths, rng)
        deviations = self.scales.spread * np.sqrt(self.likelihood.known + dynamics.errors)
        seen = states[:num_tips] + deviations * rng.standard_normal(deviations.shape)
        result = Simulated(dict(zip(design.columns, seen.T.tolist(), strict=True)))
        result.traits |= design.carried
        if history:
            result.annotations = dict(zip(design.columns, states.T.tolist(), strict=True))
        return result


def _first_scales(design: Design, tree: Tree) -> Scales:
    """All but the Brownian rates, which need the likelihood."""
    size, lengths = len(design.columns), np.nan_to_num(tree.lengths, nan=0.1).clip(0)
    height = float(tree.with_lengths(lengths).depths().max()) or 1.0
    tips = lengths[: tree.num_tips]
    centre, spread, diffusion = np.zeros(size), np.ones(size), design.setting("diffusion").value
    if diffusion is not None:
        spread = np.sqrt(diffusion[:: size + 1] * height)
    for trait, column in enumerate(design.values.T):
        if len(seen := column[~np.isnan(column)]):
            centre[trait], spread[trait] = seen.mean(), seen.std(ddof=1) if np.ptp(seen) else spread[trait]
    return Scales(centre, spread, height, tips[tips > 0].min(initial=height), np.eye(size), tree.num_tips)
