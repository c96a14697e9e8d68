"""What any fit may have: estimates, tests and a ranking of models."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from phyloq.report import plots
from phyloq.report.blocks import Figure, Listing, Section, heading
from phyloq.report.results import Results

_MAX_ELEMENTS = 36
_MAX_FIGURES = 8
_MAX_SINGLES = 10
_POINTS = ("estimate", "lower", "upper")
_COLUMNS = (*_POINTS, "mean", "sd", "ess", "r_hat", "fixed", "at_bound", "identified")
_OPEN = {"lower": -math.inf, "upper": math.inf}
"""An end that the data leave open is null in the result."""
_MAX_MODELS = 15


def sections(results: Results) -> Iterator[Section]:
    data = results.data
    if notes := data.get("notes"):
        yield Section("Notes", list(notes))
    if parameters := data.get("parameters"):
        sizes = Counter(name.partition("[")[0] for name in parameters)
        names = sorted(parameters, key=lambda name: sizes[name.partition("[")[0]])
        records = [{"parameter": name} | _cells(parameters[name]) for name in names]
        caption = "Posterior medians with 95% HPD intervals." if data["method"] == "mcmc" else ""
        table = Listing.of_records(records, caption, order=("parameter", *_COLUMNS))
        yield Section("Estimates", figures=list(_interval_plots(records)), tables=[table])
    if tests := data.get("tests"):
        yield Section(
            "Tests", tables=[Listing.of_records([{"test": name} | test for name, test in tests.items()])]
        )
    for key in ("model_ranking", "discrete_ranking"):
        if data.get(key):
            yield _ranking(key, data[key])


def _cells(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.get("fixed") or (entry.get("sd") or math.inf) < 1e-10 * abs(entry["estimate"] or 0):
        entry = {"estimate": entry["estimate"], "fixed": True}
    cells = {key: entry[key] for key in _COLUMNS if key in entry}
    if cells.get("lower", 0) is None and cells.get("upper", 0) is None:
        return cells | {"identified": False}
    return cells | {end: _OPEN[end] for end in _OPEN if cells.get(end, 0) is None}


def _interval_plots(records: list[dict[str, Any]]) -> Iterator[Figure]:
    """Single numbers each have their own scale, and the elements of a vector share one."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for record in records:
        if (
            all(record.get(key) is not None for key in _POINTS)
            and 0 < record["upper"] - record["lower"] < math.inf
        ):
            groups.setdefault(record["parameter"].partition("[")[0], []).append(record)
    if singles := [group[0] for group in groups.values() if len(group) == 1][:_MAX_SINGLES]:
        panels = plots.canvas(3.6, 0.62 * len(singles) + 0.1, len(singles), squeeze=False).ravel()
        for axes, record in zip(panels, singles, strict=True):
            _draw_intervals(axes, [record])
            axes.set_title(plots.short(record["parameter"], 40), weight="normal", pad=2)
            axes.locator_params(axis="x", nbins=3)
            axes.yaxis.set_visible(False)
            axes.spines["left"].set_visible(False)
        yield plots.finish(panels[0], "estimates", "Estimates with 95% intervals.")
    vectors = [(base, group) for base, group in groups.items() if 1 < len(group) <= _MAX_ELEMENTS]
    for base, group in vectors[:_MAX_FIGURES]:
        axes = plots.ranked(
            [record["parameter"][len(base) + 1 : -1] for record in group], plots.short(base), 2.9
        )
        axes.axvline(0, color=plots.FAINT, linewidth=0.8)
        _draw_intervals(axes, group)
        yield plots.finish(axes, base, "With 95% intervals.")


def _draw_intervals(axes: Any, records: list[dict[str, Any]]) -> None:
    estimate, lower, upper = ([record[key] for record in records] for key in _POINTS)
    axes.hlines(range(len(records)), lower, upper, color=plots.ACCENT, linewidth=2.5, alpha=0.45)
    axes.plot(estimate, range(len(records)), "o", color=plots.ACCENT, markersize=4)


def _ranking(key: str, ranking: list[dict[str, Any]]) -> Section:
    best = min(row["bic"] for row in ranking)
    shown = ranking[:_MAX_MODELS]
    axes = plots.bars(
        [row["model"] for row in shown], [row["bic"] - best for row in shown], "BIC above the best"
    )
    caption = "Shorter is better. A gap of 10 or more is strong evidence against a model."
    table = Listing.of_records(
        ranking,
        "All are scored on one tree, before any search that follows.",
        marked=[[row["bic"] for row in ranking].index(best)],
    )
    return Section(heading(key), figures=[plots.finish(axes, key, caption)], tables=[table])
