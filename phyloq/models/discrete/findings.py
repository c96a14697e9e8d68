"""What a fit says about a discrete trait beyond its parameters: jumps, curves and tests."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.findings import Findings, Table
from phyloq.models.discrete.component import DiscreteTrait
from phyloq.models.discrete.gaussian_process import GaussianProcess
from phyloq.models.discrete.maxima import search
from phyloq.models.discrete.process import RATE
from phyloq.models.parts import Estimate, Outcome

QUANTILES = 0.5, 0.025, 0.975
CURVE_POINTS = 60
SATURATED = 3.0
"""Changes on the median branch, beyond which a tip says next to nothing about its ancestors."""


def thinned(draws: Sequence[Values], count: float) -> Sequence[Values]:
    if count >= len(draws):
        return draws
    return [draws[int((index + 0.5) * len(draws) / int(count))] for index in range(int(count))]


def describe(trait: DiscreteTrait, outcome: Outcome) -> Findings:
    draws, size = outcome.draws or [outcome.values], len(trait.process.states)
    draws = thinned(draws, max(200, min(3e10 / (trait.tree.num_nodes * size * size), 2e7 / size**2)))
    findings = _jumps(trait, outcome, draws)
    rates = trait.process.rates
    if isinstance(rates, GaussianProcess) and outcome.draws:
        findings.results["discrete"]["curves"], findings.tables["discrete.curves"] = _curves(
            rates, outcome.draws
        )
    if trait.process.rivals and not outcome.draws and not trait.parameters[0].fixed:
        findings.add(_compare(trait, outcome))
    if outcome.ancestral:
        from phyloq.models.discrete.ancestral import describe_nodes

        findings.add(describe_nodes(trait, outcome.model, draws))
    return findings


def _jumps(trait: DiscreteTrait, outcome: Outcome, draws: Sequence[Values]) -> Findings:
    """Expectations given the data. Under MCMC they are averaged, and the rates are medians."""
    process, states = trait.process, trait.process.states
    matrices, rewards = np.empty((2, len(draws), len(states), len(states)))
    at_root = np.zeros(len(states))
    for index, values in enumerate(draws):
        tree, matrices[index], _, messages, _ = trait.reconstruct(outcome.model, values)
        rewards[index] = messages.gradient.matrix.clip(0)
        at_root += messages.posterior[-1] / len(draws)
    counts = matrices.clip(0) * rewards
    rate, *rate_interval = np.quantile(matrices, QUANTILES, axis=0)
    jumps, times = counts.mean(axis=0), rewards.mean(axis=0).diagonal()
    columns = {"rate": rate, "expected_jumps": jumps}
    if outcome.draws:
        columns |= zip(("rate_lower", "rate_upper"), rate_interval, strict=True)
        columns |= zip(
            ("expected_lower", "expected_upper"), np.quantile(counts, QUANTILES[1:], axis=0), strict=True
        )
    cells = process.rates.cells
    numbers = np.transpose([column.take(cells) for column in columns.values()]).tolist()
    pairs = ((states[cell // len(states)], states[cell % len(states)]) for cell in cells.tolist())
    by_state = zip(
        states, *np.array([times, jumps.sum(axis=1), jumps.sum(axis=0), at_root]).tolist(), strict=True
    )
    results = {
        "column": process.column,
        "model": process.options["model"],
        "states": list(states),
        "rate_matrix": process.rates.fill(rate.take(cells)),
        "expected_jumps": jumps,
        "time_in_state": times,
        "root_probabilities": at_root,
    }
    tables = {
        "discrete.jumps": Table(
            ["from", "to", *columns], [(*pair, *row) for pair, row in zip(pairs, numbers, strict=True)]
        ),
        "discrete.states": Table(
            ["state", "time", "jumps_out", "jumps_in", "root_probability"], list(by_state)
        ),
    }
    notes = [
        f"{process.column} changed about {jumps.sum():,.1f} times. The likeliest state at the root is "
        f"{states[at_root.argmax()]}, with probability {at_root.max():.2f}."
    ]
    if not outcome.draws and trait.num_estimated > max(jumps.sum(), 2):
        notes.append(
            f"That is too few changes to tell {trait.num_estimated:,} parameters apart, and other rates may "
            "fit as well or better. A simpler model or --method mcmc is safer."
        )
    slowest = -rate.diagonal().max()
    if not trait.parameters[0].fixed and slowest * np.median(tree.lengths[:-1]) > SATURATED:
        notes.append(
            f"The data show almost no inheritance of {process.column}, so {RATE} is only known to be high."
        )
    return Findings({"discrete": results}, tables=tables, notes=notes)


def _curves(rates: GaussianProcess, draws: Sequence[Values]) -> tuple[list[dict], Table]:
    """Each predictor's effect on the log rate, with a pointwise 95% band."""
    observed = rates.standardised * rates.deviations + rates.means
    points: Floats = np.linspace(observed.min(axis=0), observed.max(axis=0), CURVE_POINTS)
    keys, bands = (
        ("x", "median", "lower", "upper"),
        np.quantile(rates.curves(draws, points), QUANTILES, axis=1),
    )
    curves, rows = [], []
    for index, name in enumerate(rates.predictor_names):
        columns = np.vstack([points[:, index], bands[:, index]])
        curves.append({"predictor": name, **dict(zip(keys, columns, strict=True))})
        rows += [(name, *row) for row in columns.T.tolist()]
    return curves, Table(["predictor", *keys], rows)


def _compare(trait: DiscreteTrait, outcome: Outcome) -> Findings:
    """Likelihood-ratio tests of each kind of dependence against independence, on the fitted tree."""
    from scipy.special import chdtrc

    tree = trait.tree.with_lengths(trait.lengths(outcome.model.provider.branches(outcome.values)))
    findings, peaks, ranking = Findings(), list[Estimate](), list[dict]()
    for rates in trait.process.rivals:
        rival = trait.with_process(replace(trait.process, rates=rates))
        if rates is trait.process.rates:
            peaks.append(Estimate(outcome.values, trait.log_likelihood(outcome.values, tree.lengths), True))
        else:
            peaks.append(search(rival, tree, outcome.maximise, outcome.rng, next(iter(peaks), None)))
        height, count = peaks[-1].log_likelihood, rival.num_estimated
        scores = {"aic": 2 * count - 2 * height, "bic": count * np.log(trait.num_observations) - 2 * height}
        ranking.append({"model": rates.name, "log_likelihood": height, "num_parameters": count, **scores})
        if degrees := count - ranking[0]["num_parameters"]:
            statistic = max(0.0, 2 * (height - peaks[0].log_likelihood))
            # A share of 0 is on the boundary, so half of the null distribution is at 0.
            on_boundary = rates.name == "simultaneous"
            p_value = 1.0 if statistic < 1e-3 else float(chdtrc(degrees, statistic)) / (1 + on_boundary)
            test = {"statistic": statistic, "degrees_of_freedom": degrees, "p_value": p_value}
            findings.tests[f"discrete.{rates.name}"] = test
    key = "model_ranking" if len(outcome.model.components) == 1 else "discrete_ranking"
    findings.results[key] = sorted(ranking, key=lambda row: row["bic"])
    return findings
