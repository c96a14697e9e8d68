"""`--intervals` for a maximum-likelihood fit."""

from phyloq.inference.intervals import Bounds, intervals
from phyloq.io.names import listing
from phyloq.workflows.job import Fit, Job
from phyloq.workflows.run import Run


def add_intervals(run: Run, job: Job, fit: Fit) -> None:
    method = run.options.intervals
    names = {name for name, entry in fit.parameters.items() if not entry.keys() & {"lower", "fixed"}}
    key = [fit.log_likelihood, sorted(names)]
    stored = run.load(f"intervals.{method}")
    if stored is None or stored["key"] != key:
        with run.progress("Intervals", len(names)) as progress:
            found = intervals(fit.model, fit.values, names, method == "profile", progress.update)
        run.save(f"intervals.{method}", stored := {"key": key, "bounds": found})
    unidentified = []
    for name, fields in stored["bounds"].items():
        bounds = Bounds(*fields)
        fit.parameters[name] |= {"lower": bounds.lower, "upper": bounds.upper}
        if not bounds.identified:
            fit.parameters[name]["identified"] = False
            unidentified.append(name)
    fit.findings.results["intervals"] = {"method": method, "level": 0.95, "unidentified": unidentified}
    if unidentified:
        fit.findings.notes.append(
            f"The data cannot identify {listing(unidentified)}. Fix such parameters, or use a simpler model."
        )
