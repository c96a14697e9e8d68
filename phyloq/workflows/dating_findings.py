"""What a fit under a clock has to say: its notes, tables and annotations."""

from typing import Any

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.calendar import Calendar
from phyloq.core.findings import Findings, Table
from phyloq.core.tree import Tree
from phyloq.io.dates import calendar_date
from phyloq.io.names import listing
from phyloq.search.dating.preparation import Prepared
from phyloq.spec.clock import ClockPlan
from phyloq.workflows.job import Job
from phyloq.workflows.run import log


def describe_preparation(job: Job, plan: ClockPlan, prepared: Prepared, find_root: bool) -> Findings:
    findings, tree, warnings = Findings(), prepared.dating.counts.tree, []
    if prepared.signal:
        findings.tests["clock.temporal_signal"] = dict(
            zip(("statistic", "p_value"), prepared.signal, strict=True)
        )
    if prepared.lacks_signal and not plan.setup.rate.fixed and not prepared.calendar.is_calibrated:
        warnings.append(
            "The dates show no clear temporal signal: shuffled dates often fit as well. Do not rely on "
            "the rate or the dates. Give clock.rate or a calibration to set the time scale."
        )
    if prepared.outliers.any():
        names = [tree.names[tip] for tip in np.flatnonzero(prepared.outliers)]
        fate = "They were used as given, and may distort the result."
        if plan.section.outliers == "undate":
            fate = "They were estimated afresh; `outliers: keep` would trust them."
        warnings.append(f"The dates of these tips are far off the clock: {listing(names)}. {fate}")
    for warning in warnings:
        log.warning("%s", warning)
    notes = findings.notes = warnings
    if find_root:
        notes.append("The tree was rooted where the clock fits best; --root keep would keep its root.")
    if num_added := tree.num_nodes - len(prepared.given):
        notes.append(
            f"Polytomies were resolved by date, with {num_added:,} branch{'es' * (num_added > 1)} on which "
            "the sequences show no change."
        )
    if job.method == "mcmc":
        notes.append("The topology and the root are held fixed, so the intervals leave out doubt about them.")
    elif job.spec.tree.prior is not None:
        notes.append("tree.prior applies only under --method mcmc.")
    return findings


def describe_dating(
    plan: ClockPlan, tree: Tree, ages: Floats, rates: Floats, limits: tuple[Floats, Floats] | None
) -> Findings:
    assert plan.prepared is not None and plan.start is not None
    prepared, calendar = plan.prepared, plan.setup.calendar
    unit, times = calendar.unit, calendar.reported(ages).tolist()
    nodes = list(tree.node_names)
    columns: dict[str, list[Any]] = {"node": nodes, unit: times}
    annotations: dict[str, Any] = {
        "node": [None] * tree.num_tips + nodes[tree.num_tips :],
        unit: times,
        "rate": [*rates[:-1].tolist(), None],
    }
    if limits:
        lower, upper = np.sort(calendar.reported(np.array(limits)), 0).tolist()
        columns |= {"lower": lower, "upper": upper}
        annotations[f"{unit}_95%_HPD"] = [
            None if a == b else [a, b] for a, b in zip(lower, upper, strict=True)
        ]
    if calendar.present is not None:
        columns["calendar_date"] = [calendar_date(time) if 1 <= time < 9999 else None for time in times]
    columns["rate"] = annotations["rate"]
    outliers = [tree.names[tip] for tip in np.flatnonzero(prepared.outliers)]
    results: dict[str, Any] = {
        "model": plan.section.model,
        "date_format": plan.section.date_format or ("age" if calendar.present is None else "decimal"),
        "outliers": outliers,
    }
    findings = Findings({"clock": results}, annotations=annotations)
    findings.tables["dates"] = Table(list(columns), zip(*columns.values(), strict=True))
    if prepared.stated.is_serial:
        distances = tree.with_lengths(plan.start.changes / plan.start.sites).depths()[: tree.num_tips]
        line, findings.tables["root_to_tip"] = _root_to_tip(prepared, prepared.stated, distances, times)
        results["root_to_tip"] = line | {"outliers": outliers}
    return findings


def _root_to_tip(
    prepared: Prepared, calendar: Calendar, distances: Floats, estimates: list[float]
) -> tuple[dict[str, Any], Table]:
    """The ordinary regression that users know, over the dated tips other than outliers."""
    tree, tips = prepared.dating.counts.tree, np.flatnonzero(calendar.dated)
    ages, distances, used = calendar.moments(tree)[0][tips], distances[tips], ~prepared.outliers[tips]
    (age_variance, covariance), (_, distance_variance) = np.cov(ages[used], distances[used]).tolist()
    slope, times = -covariance / (age_variance or np.inf), calendar.reported(ages).tolist()
    at_present = distances[used].mean() + slope * ages[used].mean()
    names = [tree.names[tip] for tip in tips]
    line = {
        "names": names,
        "dates": times,
        "distances": distances.tolist(),
        "slope": slope,
        "root_date": float(calendar.reported(at_present / slope)) if slope > 0 else None,
        "r_squared": covariance**2 / (age_variance * distance_variance or np.inf),
    }
    columns = ["name", calendar.unit, "distance", "residual", "outlier", f"estimated_{calendar.unit}"]
    residuals = (distances - at_present + slope * ages).tolist()
    fitted = [estimates[tip] for tip in tips]
    rows = zip(names, times, distances.tolist(), residuals, (~used).tolist(), fitted, strict=True)
    return line, Table(columns, rows)
