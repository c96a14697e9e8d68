"""The branches, or sites, where a gene and a phenotype changed together."""

from collections.abc import Iterator

import numpy as np

from phyloq.report import plots
from phyloq.report.blocks import Listing, Section
from phyloq.report.results import Results

_MAX_BARS = 15
_MAX_SITES = 50


def sections(results: Results) -> Iterator[Section]:
    fit, section = results.data.get("qt", {}), Section("Gene and phenotype")
    if branches := fit.get("branches"):
        section.paragraphs.append(
            "Simultaneous jumps explain any uneven rate in the gene, so these branches are not evidence of "
            "a link with the phenotype. Only the test qt.link is."
        )
        top = sorted(branches, key=lambda branch: -branch["expected_jumps"])[:_MAX_BARS]
        labels = [branch["branch"].removeprefix("the branch to ").removeprefix("the ") for branch in top]
        axes = plots.bars(labels, [branch["expected_jumps"] for branch in top], "Expected simultaneous jumps")
        caption = "The branches with the most. To see them all, colour the tree by qt.jumps."
        section.figures.append(plots.finish(axes, "qt_branches", caption))
        section.tables.append(Listing.of_records(branches))
    if sites := fit.get("sites"):
        position, p_value, q_value = np.array(
            [[site[key] for key in ("site", "p_value", "q_value")] for site in sites], float
        ).T
        axes, height, found = plots.canvas(9, 2.8), -np.log10(p_value.clip(1e-300)), q_value < 0.05
        axes.plot(position[~found], height[~found], ".", color=plots.ACCENT)
        axes.plot(position[found], height[found], "D", color=plots.ALERT, markersize=4)
        axes.set(xlabel="Site", ylabel="−log₁₀ p")
        section.figures.append(
            plots.finish(axes, "qt_sites", "The scan of single sites. Red diamonds have q below 0.05.")
        )
        best = [sites[site] for site in np.argsort(p_value, kind="stable")[:_MAX_SITES]]
        section.tables.append(Listing.of_records(best, "The sites with the smallest p."))
    if section.figures:
        yield section
