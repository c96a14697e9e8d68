"""What a fit of continuous traits has to say beyond its parameters."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.findings import Findings, Table
from phyloq.core.tree import Tree
from phyloq.models.confidence import QUANTILE
from phyloq.models.continuous.names import DIFFUSION, OPTIMUM
from phyloq.models.continuous.regimes import TipRegimes
from phyloq.models.parts import Outcome

if TYPE_CHECKING:
    from phyloq.models.continuous.component import Continuous

_MAX_EIGENVALUE_DRAWS = 2000
_BROWNIAN_HALF_LIFE = 20
"""In tree heights."""
_VALUES_PER_PARAMETER = 10


def describe(component: "Continuous", outcome: Outcome) -> Findings:
    design, draws = component.design, outcome.draws or [outcome.values]
    estimated = [parameter for parameter in component.parameters if not parameter.fixed]
    findings = Findings(notes=list(design.notes))

    def middle(name: str) -> Floats:
        flat = np.median([values[name] for values in draws], axis=0)
        return flat.reshape(-1, component.size)

    result = findings.results["continuous"] = {"columns": list(design.columns), "model": design.model}
    result["diffusion"] = middle(DIFFUSION)
    if design.model == "OU":
        optima = middle(OPTIMUM)
        result["optimum"] = (
            dict(zip(design.regimes.names, optima, strict=True)) if design.regimes else optima[0]
        )
        _add_drift(findings, component, outcome)
    if not outcome.draws and estimated:
        findings.notes += _cautions(component, outcome.values)
    if design.regimes and component.painting:
        regimes = [design.regimes.names[pieces[-1][0]] for pieces in component.painting]
        findings.annotations["continuous.regime"] = regimes
        if isinstance(design.regimes, TipRegimes):
            findings.notes.append(
                "Inner branches got their regimes by parsimony. For another history, use a SIMMAP."
            )
    if outcome.ancestral or np.isnan(design.values).any():
        _add_reconstruction(findings, component, outcome)
    return findings


def _add_drift(findings: Findings, component: "Continuous", outcome: Outcome) -> None:
    """Under MCMC, each number is a posterior median."""
    draws, result = outcome.draws or [outcome.values], findings.results["continuous"]
    roots = np.array([component.eigenvalues(values) for values in draws])
    pulls, speeds = -np.median(roots.real, axis=0), np.sort(roots.imag, axis=1)[:, ::-1]
    periods = [2 * math.pi / speed for speed in np.median(speeds, axis=0) if speed > 0]
    best = component.eigenvalues(outcome.values)
    result["drift"] = np.median([component.drift_matrix(values) for values in draws], axis=0)
    result["stationary_covariance"] = np.median([component.stationary(values) for values in draws], axis=0)
    result["eigenvalues"] = np.column_stack([best.real, best.imag])
    result["half_lives"], result["periods"] = math.log(2) / pulls.clip(1e-300), periods
    if outcome.draws:
        shown = roots[:: math.ceil(roots.size / _MAX_EIGENVALUE_DRAWS)].ravel()
        result["eigenvalue_draws"] = np.column_stack([shown.real, shown.imag])
        result["probability_complex"] = share = float((speeds[:, 0] > 0).mean())
        if component.size > 1 and component.drift.can_oscillate:
            findings.notes.append(
                f"The posterior probability that the drift has complex eigenvalues is {share:.2f}."
            )
    if periods:
        listed = ", ".join(f"{period:.3g}" for period in periods)
        findings.notes.append(
            f"The fitted drift oscillates with period {listed}, on a tree of height "
            f"{component.scales.height:.3g}."
        )
    if periods and component.has_own_start and not outcome.draws and _is_level(component.tree):
        findings.notes.append(
            "The tips are level, which shows an oscillation only weakly, so that period and its sense may be "
            "chance. Rely on --intervals or --method mcmc."
        )
    if component.has_own_start:
        typical = -pulls + 1j * np.median(np.abs(roots.imag), axis=0)
        findings.notes += _limits(component, typical, outcome.model.fitted_tree(outcome.values).lengths)
    if component.has_own_start and not outcome.draws:
        _add_search(findings, component, outcome)


def _add_search(findings: Findings, component: "Continuous", outcome: Outcome) -> None:
    """How far the maximum stands above other peaks, and above Brownian motion."""
    result = findings.results["continuous"]
    if survey := component.survey:
        result["peaks"] = survey.heights
        if 3 * survey.num_agreeing < survey.num_starts and component.size > 1:
            findings.notes.append(
                f"The likelihood has many peaks: {survey.num_agreeing} of {survey.num_starts} independent "
                f"starts led straight to this one, the best of {len(survey.heights)} climbs. Another seed "
                "may find a higher one with another drift, so do not interpret its entries. Use a simpler "
                "drift_form, fewer traits or --method mcmc."
            )
    if len(outcome.model.components) == 1 and component.design.root in ("optimum", "value"):
        brownian = component.brownian()
        value = outcome.maximise(outcome.model.replacing(component, brownian)).log_likelihood
        result["brownian"] = {"log_likelihood": value, "num_parameters": brownian.num_estimated}
        gain = outcome.model.log_likelihood(outcome.values) - value
        if gain < (extra := component.num_estimated - brownian.num_estimated):
            findings.notes.append(
                f"Brownian motion has the better AIC, with a log-likelihood of {value:.2f} and {extra} "
                f"parameter{'s' * (extra > 1)} fewer. The data do not show this drift."
            )


def _is_level(tree: Tree) -> bool:
    depths = tree.depths()[: tree.num_tips]
    return bool(np.ptp(depths) < 1e-3 * depths.max())


def _limits(component: "Continuous", roots: np.ndarray, lengths: Floats) -> Iterator[str]:
    tips, height = lengths[: component.tree.num_tips], component.scales.height
    near = np.quantile(tips[tips > 0], 0.05) if tips.any() else 0.0

    def where(flags: np.ndarray) -> str:
        return "" if flags.all() else f" in {flags.sum()} of its {len(flags)} directions"

    weak = -roots.real * _BROWNIAN_HALF_LIFE * height < math.log(2)
    turning = np.abs(roots.imag) * height > 0.5
    for flags, limit in (weak & ~turning, "at the Brownian limit"), (weak & turning, "undamped"):
        if flags.any():
            yield (
                f"The fit is {limit}{where(flags)}: the half-life is over {_BROWNIAN_HALF_LIFE} times the "
                "tree's height, so the stationary covariance means little."
            )
    if (strong := np.exp(2 * near * roots.real) < 0.05).any():
        yield (
            f"The fit is at the white-noise limit{where(strong)}: even close relatives are unalike, so the "
            "data give only the stationary covariance, not the drift or the diffusion. Measurement error "
            "may be the cause."
        )


def _cautions(component: "Continuous", values: Values) -> Iterator[str]:
    design, count = component.design, component.num_estimated
    if design.model == "OU" and component.num_observations < _VALUES_PER_PARAMETER * count:
        yield (
            f"{count} parameters are too many for {component.tree.num_tips} tips "
            f"({component.num_observations} values): expect the pull to be overestimated, and AIC to favour "
            "this model too readily."
        )
    if (
        design.model == "OU"
        and design.root == "value"
        and not (design.setting("root").fixed or design.setting("optimum").fixed)
        and _is_level(component.tree)
    ):
        yield "The tips are level, so the root and the optimum cannot be told apart. Use root: optimum."
    whitening = np.linalg.inv(component.scales.frame)
    relative = np.linalg.eigvalsh(whitening @ component.dynamics(values).diffusion @ whitening.T)
    if not design.setting("diffusion").fixed and relative[0] < 1e-4:
        yield "The fitted diffusion is singular: some combination of the traits has no noise of its own."


def _moments(component: "Continuous", outcome: Outcome) -> tuple[Floats, Floats]:
    """Each node's mean and standard deviation; under MCMC, over the parameters too."""
    draws: Sequence[Values] = outcome.draws or [outcome.values]
    draws = draws[:: math.ceil(len(draws) / max(50, 2e6 / component.tree.num_nodes))]
    free_root = component.design.root == "integrated" or (
        component.design.root == "value" and not outcome.draws and not component.design.setting("root").fixed
    )
    first, second = np.zeros((2, component.tree.num_nodes, component.size))
    for values in draws:
        lengths = component.lengths(outcome.model.provider.branches(values))
        means, variances = component.likelihood.reconstruct(
            component.dynamics(values, dense=True), lengths, free_root
        )
        first += means / len(draws)
        second += (variances + means**2) / len(draws)
    scales = component.scales
    means = scales.centre + scales.spread * first
    deviations = scales.spread * np.sqrt((second - first**2).clip(0))
    exact = np.nonzero(component.design.exact())
    means[exact], deviations[exact] = component.design.values[exact], 0.0
    return means, deviations


def _add_reconstruction(findings: Findings, component: "Continuous", outcome: Outcome) -> None:
    tree, columns, names = component.tree, component.design.columns, component.tree.node_names
    means, deviations = _moments(component, outcome)
    cells = np.stack([means, means - QUANTILE * deviations, means + QUANTILE * deviations], axis=2)

    def rows(places: np.ndarray) -> Iterator[list[Any]]:
        for node, trait in places.tolist():
            yield [names[node], columns[trait], *cells[node, trait].tolist()]

    headings = ["trait", "estimate", "lower", "upper"]
    if (missing := np.isnan(component.design.values)).any():
        findings.tables["imputed"] = Table(["tip", *headings], rows(np.argwhere(missing)))
    if outcome.ancestral:
        inner = np.argwhere(np.ones(means.shape, np.bool_))[component.design.values.size :]
        findings.tables["continuous.ancestral"] = Table(["node", *headings], rows(inner))
        findings.annotations["node"] = [None] * tree.num_tips + list(names[tree.num_tips :])
        for trait, column in enumerate(columns):
            findings.annotations[column] = means[:, trait].tolist()
            findings.annotations[f"{column}_95%_HPD"] = cells[:, trait, 1:].tolist()
