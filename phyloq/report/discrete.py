"""A discrete trait: its rates, jumps, time in each state and predictor curves."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from phyloq.report import plots
from phyloq.report.blocks import Figure, Section, state_colours, text
from phyloq.report.results import Results

_MAX_BARS = 20


def sections(results: Results) -> Iterator[Section]:
    if "discrete" not in results.data:
        return
    trait = results.data["discrete"]
    states, colours = trait["states"], state_colours(trait["states"])
    section = Section(
        f"Discrete trait: {trait['column']}", figures=[_curve(curve) for curve in trait.get("curves", [])]
    )
    if trait["column"] not in results.annotations:
        section.paragraphs.append(
            "To colour the tree by ancestral state, run the fit again with --ancestral."
        )
    rates, jumps = (np.array(trait[key], float) for key in ("rate_matrix", "expected_jumps"))
    np.fill_diagonal(rates, np.nan)
    np.fill_diagonal(jumps, np.nan)
    for matrix, name, scale, caption in (
        (rates, "rates", "Rate", "Rates of change per unit of branch length."),
        (jumps, "jumps", "Jumps", "The expected number of each change on the tree, given the data."),
    ):
        if name == "rates" and np.isclose(np.nanmin(rates), np.nanmax(rates), atol=0):
            section.paragraphs.append(f"Every change has the rate {text(float(np.nanmax(rates)))}.")
        else:
            axes = plots.heat_map(matrix, states, "From", "To", scale)
            section.figures.append(plots.finish(axes, name, caption))
    for key, scale, caption in (
        ("time_in_state", "Branch length", "The expected time in each state, over the whole tree."),
        ("root_probabilities", "Probability", "The state at the root, given the data."),
    ):
        values = np.array(trait[key], float)
        order = np.argsort(-values, kind="stable")[
            : min(_MAX_BARS, max(2, (values > values.max() / 500).sum()))
        ]
        labels = [states[state] for state in order]
        axes = plots.bars(labels, values[order], scale, [colours[label] for label in labels])
        caption += f" The largest {len(order)} of {len(states)}." * (len(states) > len(order))
        section.figures.append(plots.finish(axes, key, caption))
    yield section


def _curve(curve: dict[str, Any]) -> Figure:
    axes = plots.canvas(5.2, 3.2)
    axes.axhline(0, color=plots.FAINT, linewidth=0.8)
    axes.fill_between(curve["x"], curve["lower"], curve["upper"], color=plots.ACCENT, alpha=0.2, linewidth=0)
    axes.plot(curve["x"], curve["median"], color=plots.ACCENT)
    axes.set(xlabel=plots.short(curve["predictor"], 50), ylabel="Effect on the log rate")
    axes.locator_params(axis="x", nbins=5)
    axes.margins(x=0)
    return plots.finish(
        axes, f"curve.{curve['predictor']}", "The posterior median, with a pointwise 95% band."
    )
