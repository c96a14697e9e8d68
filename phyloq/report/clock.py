"""The root-to-tip plot of a dated tree."""

from collections.abc import Iterator

import numpy as np

from phyloq.report import plots
from phyloq.report.blocks import Listing, Section, text
from phyloq.report.results import Results

_MAX_VECTOR_POINTS = 5000


def sections(results: Results) -> Iterator[Section]:
    line = results.data.get("clock", {}).get("root_to_tip")
    if not line:
        return
    is_age = results.data["clock"]["date_format"] == "age"
    times, distances = np.array(line["dates"]), np.array(line["distances"])
    outliers = set(line["outliers"])
    far = np.array([name in outliers for name in line["names"]])
    axes = plots.canvas(7, 3.8)
    dots = {"markersize": 4.5, "markeredgewidth": 0, "rasterized": len(times) > _MAX_VECTOR_POINTS}
    axes.plot(times[~far], distances[~far], "o", color=plots.ACCENT, alpha=0.55, **dots)
    axes.plot(times[far], distances[far], "D", color=plots.ALERT, **dots)
    ends = np.array([times.min(), times.max()])
    slope = -line["slope"] if is_age else line["slope"]
    axes.plot(
        ends, distances[~far].mean() + slope * (ends - times[~far].mean()), color=plots.INK, linewidth=1
    )
    axes.set(xlabel="Age" if is_age else "Date", ylabel="Substitutions per site from the root")
    axes.xaxis.set_inverted(is_age)
    axes.locator_params(axis="x", nbins=7)
    root = "" if line["root_date"] is None else f", which reaches zero at {text(line['root_date'])}"
    caption = (
        f"Root-to-tip regression: slope {text(line['slope'])}{root}; R² = {line['r_squared']:.3f}. It checks "
        "the dates, and is not the estimate: tips share branches, so they are not independent points."
    )
    section = Section("Clock", figures=[plots.finish(axes, "root_to_tip", caption)])
    if far.any():
        rows = [
            (line["names"][tip], line["dates"][tip], line["distances"][tip]) for tip in np.flatnonzero(far)
        ]
        columns = ["Tip", "Age given" if is_age else "Date given", "Distance"]
        section.tables.append(Listing(columns, rows, "Outliers (red diamonds), left out of the regression."))
    yield section
