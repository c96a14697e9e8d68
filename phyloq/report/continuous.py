"""Continuous traits: diffusion and, under OU, the drift with its eigenvalues and flow."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.report import plots
from phyloq.report.blocks import Figure, Section, state_colours, text
from phyloq.report.results import Results

_MAX_PLANES = 2
_MAX_TIPS = 1000


def sections(results: Results) -> Iterator[Section]:
    if "continuous" not in results.data:
        return
    fit, section = results.data["continuous"], Section("Continuous traits")
    columns, diffusion = fit["columns"], np.array(fit["diffusion"], float)
    if "drift" in fit:
        drift = np.array(fit["drift"], float)
        section.paragraphs.append(
            "Half-lives of the pull to the optimum, in the tree's units: "
            f"{', '.join(map(text, fit['half_lives']))}."
        )
        if len(columns) > 1:
            axes = plots.heat_map(drift, columns, "Affected trait", "Acting trait", "Drift", signed=True)
            caption = "The drift: how an excess of the column's trait moves the row's trait."
            section.figures += [plots.finish(axes, "drift", caption), _eigenvalues(fit)]
        section.figures += _flows(results, drift)
    if len(columns) > 1:
        spread = np.sqrt(diffusion.diagonal()).clip(1e-150)
        axes = plots.heat_map(
            diffusion / np.outer(spread, spread), columns, "", "", "Correlation", signed=True
        )
        section.figures.append(plots.finish(axes, "diffusion", "Correlations of the traits' random changes."))
    if columns[0] not in results.annotations:
        section.paragraphs.append(
            "To colour the tree by ancestral value, run the fit again with --ancestral."
        )
    if section.figures:
        yield section


def _eigenvalues(fit: dict[str, Any]) -> Figure:
    axes = plots.canvas(4.4, 3.5)
    axes.axhline(0, color=plots.FAINT, linewidth=0.8)
    axes.axvline(0, color=plots.FAINT, linewidth=0.8)
    caption = "Eigenvalues of the drift. Further left is a stronger pull, and a pair off the axis oscillates."
    if draws := fit.get("eigenvalue_draws"):
        axes.plot(
            *np.array(draws, float).T, ".", color=plots.ACCENT, alpha=0.25, markersize=4, markeredgewidth=0
        )
        caption += " Small dots are posterior draws."
    axes.plot(
        *np.array(fit["eigenvalues"], float).T, "o", color=plots.ALERT, markeredgecolor="white", markersize=7
    )
    axes.set(xlabel="Real part", ylabel="Imaginary part")
    axes.locator_params(nbins=5)
    return plots.finish(axes, "eigenvalues", caption)


def _flows(results: Results, drift: Floats) -> Iterator[Figure]:
    """The planes of the most strongly coupled pairs of traits, with the others held at their optima."""
    fit = results.data["continuous"]
    columns = fit["columns"]
    optima = fit["optimum"] if isinstance(fit["optimum"], dict) else {"": fit["optimum"]}
    regime, centre = next(iter(optima)), np.array(next(iter(optima.values())), float)
    tips = np.empty((0, len(columns)))
    spread = np.sqrt(np.array(fit["stationary_covariance"], float).diagonal())
    if results.tree and all(column in results.annotations for column in columns):
        rows = slice(0, results.tree.num_tips, -(-results.tree.num_tips // _MAX_TIPS))
        tips = np.array([results.annotations[column][rows] for column in columns], float).T
        spread = np.nanstd(tips, axis=0)
    spread = np.where(np.isfinite(spread) & (spread > 1e-9 * abs(centre)), spread, 1.0)
    points = np.vstack([tips, *optima.values(), centre - 2 * spread, centre + 2 * spread])
    low, high = np.nanmin(points, axis=0) - 0.3 * spread, np.nanmax(points, axis=0) + 0.3 * spread
    coupling = np.abs(drift * spread / spread[:, None])
    pairs = sorted(
        combinations(range(len(columns)), 2), key=lambda pair: -coupling[pair] - coupling[pair[::-1]]
    )
    for pair in [list(pair) for pair in pairs[:_MAX_PLANES]] or [[0]]:
        axes, colours = plots.canvas(4.6, 3.7), state_colours(optima)
        lines = np.linspace(low[pair], high[pair], 21).T
        if len(pair) == 2:
            offsets = np.stack(np.meshgrid(*lines), axis=-1) - centre[pair]
            velocity = np.moveaxis(offsets @ drift[np.ix_(pair, pair)].T, -1, 0)
            axes.streamplot(*lines, *velocity, color=plots.FAINT, linewidth=0.7, density=0.8, arrowsize=0.8)
            axes.set(ylabel=plots.short(columns[pair[1]]), ylim=lines[1, [0, -1]])
        else:
            axes.plot(lines[0], drift[0, 0] * (lines[0] - centre[0]), color=plots.FAINT)
            axes.set(ylabel="Expected change per unit time")
        axes.plot(*_plane(tips, pair), ".", color=plots.INK, markersize=4, alpha=0.7, markeredgewidth=0)
        stars = [
            axes.plot(
                *_plane(np.array([optimum]), pair), "*", color=colours[name], markersize=14, mec="white"
            )[0]
            for name, optimum in optima.items()
        ]
        if regime:
            axes.figure.legend(
                stars[:12], [plots.short(name, 14) for name in optima][:12], loc="outside right upper"
            )
        axes.set(xlabel=plots.short(columns[pair[0]]), xlim=lines[0, [0, -1]])
        axes.locator_params(nbins=5)
        caption = f"The flow to the optimum (star){f' of {regime}' if regime else ''}"
        caption += (
            ", with the other traits at theirs" * (len(columns) > 2)
            + "."
            + " Dots are tips." * bool(len(tips))
        )
        yield plots.finish(axes, ".".join(["flow", *(columns[trait] for trait in pair)]), caption)


def _plane(points: Floats, pair: list[int]) -> tuple[Floats, Floats]:
    return points[:, pair[0]], points[:, pair[1]] if len(pair) == 2 else np.zeros(len(points))
