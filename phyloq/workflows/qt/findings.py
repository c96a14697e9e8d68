"""What a QT fit reports beyond its parameters: the s-jumps on each branch, and the link test."""

from typing import Any

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.findings import Findings, Table
from phyloq.io.trees import describe_branch
from phyloq.models.qt.component import JUMPS, BranchJumps, Joint
from phyloq.models.qt.draws import Estimated
from phyloq.models.qt.scan import q_values

LINK = "qt.link"
MOST_LISTED = 30
FEW_CHANGES = 5


def describe_branches(joint: Joint, jumps: BranchJumps) -> Findings:
    tree, names = joint.tree, list(joint.tree.node_names)
    mean, probability = (numbers[:-1].round(5).tolist() for numbers in jumps)
    listed = [
        {
            "branch": describe_branch(tree, node),
            "expected_jumps": mean[node],
            "probability": probability[node],
        }
        for node in np.argsort(-jumps.mean[:-1], kind="stable")[:MOST_LISTED].tolist()
    ]
    parents = [names[parent] for parent in tree.parent[:-1].tolist()]
    rows = zip(names[:-1], parents, tree.lengths[:-1].tolist(), mean, probability, strict=True)
    return Findings(
        {"qt": {"algorithm": joint.algorithm, "expected_jumps": float(jumps.mean.sum()), "branches": listed}},
        tables={"qt.branches": Table(["node", "parent", "length", "expected_jumps", "probability"], rows)},
        annotations={
            "node": [None] * tree.num_tips + names[tree.num_tips :],
            JUMPS: [*mean, None],
            "qt.probability": [*probability, None],
        },
    )


def add_estimate(findings: Findings, estimated: Estimated) -> None:
    keys = "standard_error", "method", "num_draws", "effective_draws"
    findings.results["qt"]["likelihood"] = {key: getattr(estimated, key) for key in keys}
    if not estimated.reliable:
        findings.notes.append(
            f"The log-likelihood is unreliable: even by {estimated.method}, only "
            f"{estimated.effective_draws:.0f} of {estimated.num_draws:,} draws count. Do not compare it with "
            "others. --method mcmc estimates the parameters without it."
        )


def add_test(findings: Findings, joint: Joint, test: dict[str, Any]) -> None:
    column, changes = joint.phenotype.process.column, test["phenotype_changes"]
    findings.tests[LINK] = test
    sentence = (
        f"The link test rests on at least {changes} independent change{'s' * (changes != 1)} of {column}."
    )
    if "theta" in test:
        occasion = "A burst" if joint.algorithm == 2 else "An event"
        sentence += (
            f" {occasion} in the gene moves it with probability {test['theta']:.2g} "
            f"({test['theta_lower']:.2g} to {test['theta_upper']:.2g}), which accounts for "
            f"{test['linked_share']:.0%} of its jumps."
        )
    if changes < FEW_CHANGES:
        sentence += " That is too few changes to tell a link from a coincidence."
    findings.notes += [
        sentence,
        f"Any uneven rate in the gene raises qt.nu, so only {LINK} is evidence of a link.",
    ]


def add_sites(findings: Findings, statistics: Floats, nus: Floats, p_values: Floats) -> None:
    columns, adjusted = ["site", "statistic", "nu", "p_value", "q_value"], q_values(p_values)
    rows = [
        (site, *row)
        for site, row in enumerate(np.transpose([statistics, nus, p_values, adjusted]).tolist(), 1)
    ]
    findings.tables["qt.sites"] = Table(columns, rows)
    findings.results["qt"]["sites"] = [dict(zip(columns, row, strict=True)) for row in rows]
    found = [str(site + 1) for site in np.argsort(p_values, kind="stable") if adjusted[site] <= 0.05]
    listed = f": {', '.join(found[:12])}{', ...' * (len(found) > 12)}" if found else ""
    findings.notes.append(
        f"{len(found)} of {len(rows):,} sites are linked at a false discovery rate of 5%{listed}."
    )
