"""Traces and diagnostics of the chains."""

from collections.abc import Iterator

import numpy as np

from phyloq.report import plots
from phyloq.report.blocks import Listing, Section, state_colours
from phyloq.report.results import Results

_MAX_PANELS = 8
_MAX_POINTS = 500


def sections(results: Results) -> Iterator[Section]:
    if "mcmc" not in results.data:
        return
    names, chains = results.traces()
    section = Section("Chains", tables=[Listing.of_records([results.data["mcmc"]])])
    if not chains:
        section.paragraphs.append("No trace files with draws were found beside the results.")
        yield section
        return
    shown = _choose(names, chains, results)
    colours = list(state_colours(f"{chain:04}" for chain in range(len(chains))).values())
    panels = plots.canvas(
        11.8, 1.45 * -(-len(shown) // 2) + 0.2, -(-len(shown) // 2), 4, squeeze=False, width_ratios=[4, 1] * 2
    ).reshape(-1, 2)
    for (trace, density), column in zip(panels, shown, strict=False):
        draws = np.concatenate([chain[:, column] for chain in chains])
        edges = np.histogram_bin_edges(draws[np.isfinite(draws)], 24)
        for chain, colour in zip(chains, colours, strict=True):
            thinned = chain[:: -(-len(chain) // _MAX_POINTS)]
            trace.plot(thinned[:, 0], thinned[:, column], color=colour, linewidth=0.5, alpha=0.75)
            density.stairs(
                np.histogram(chain[:, column], edges)[0], edges, orientation="horizontal", color=colour
            )
        trace.set_title(plots.short(names[column], 44))
        trace.locator_params(nbins=4)
        trace.margins(x=0)
        density.set_ylim(trace.get_ylim())
        density.set_axis_off()
    for unused in panels[len(shown) :].flat:
        unused.set_axis_off()
    caption = (
        "Draws by iteration after warm-up, with a colour for each chain and its histogram alongside. Chains "
        "that have mixed overlap and show no trend."
    )
    if len(shown) == _MAX_PANELS:
        caption += (
            " These are the worst mixed of each kind of parameter; Tracer opens the trace files for the rest."
        )
    section.figures.append(plots.finish(panels[0, 0], "traces", caption))
    yield section


def _choose(names: list[str], chains: list[np.ndarray], results: Results) -> list[int]:
    """The first density, then the least ESS of each kind of parameter, then the least of the others."""
    parameters, pooled = results.data["parameters"], np.concatenate(chains)
    varying = [
        column
        for column, name in enumerate(names)
        if name in parameters and len(np.unique(pooled[np.isfinite(pooled[:, column]), column])) > 1
    ]
    varying = list({pooled[:, column].tobytes(): column for column in varying[::-1]}.values())[::-1]
    varying.sort(key=lambda column: parameters[names[column]].get("ess") or 0)
    worst = {names[column].partition("[")[0]: column for column in reversed(varying)}
    ordered = sorted(varying, key=lambda column: column not in worst.values())
    return [1, *sorted(ordered[: _MAX_PANELS - 1])]
