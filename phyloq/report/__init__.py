"""Draw the results of a run as one page that needs no network."""

from pathlib import Path


def write_report(prefix: Path) -> Path:
    """Write PREFIX.html from the files that a fit or a simulation left."""
    from phyloq.io.text import write_pieces
    from phyloq.report.page import render
    from phyloq.report.results import load_results

    results = load_results(prefix)
    path = results.path("html")
    write_pieces(path, [render(results)])
    return path
