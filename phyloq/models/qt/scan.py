"""The scan of every site under the product form, calibrated by simulating phenotypes.

A site's statistic is twice the log likelihood ratio of the phenotype given that site, for the best share of
the phenotype's jumps that are also the site's. Each is ranked among those of all sites for the data and for
every simulated phenotype. The p-values are then uniform on average over the sites, as q-values need.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.models.qt.component import MU
from phyloq.models.qt.gene import GeneChain
from phyloq.models.qt.link import Null, replicate_counts
from phyloq.models.qt.product import PairChain, Product
from phyloq.models.qt.state_sets import StateSets, paired

SHARES = np.array([0.1, 0.25, 0.5, 0.75, 0.97])
BATCHES = (199, 300, 500)
ENOUGH_EXCEEDANCES = 10
MOST_WORK = 2e11
"""Replicates times patterns times nodes times classes times squared pairs of states."""
MOST_COLUMNS, MOST_CODES = 60_000, 1 << 26


class Scan(NamedTuple):
    """For each site, and the test of whether any is linked."""

    statistics: Floats
    nus: Floats
    p_values: Floats
    test: dict[str, Any]


def q_values(p_values: Floats) -> Floats:
    """Benjamini and Hochberg (1995)."""
    order, result = np.argsort(-p_values, kind="stable"), np.empty(len(p_values))
    result[order] = np.minimum.accumulate(p_values[order] * len(order) / np.arange(len(order), 0, -1))
    return result


def _ratios(joint: Product, values: Values, null: Null, codes: Any) -> Floats:
    """[share, pattern, replicate]."""
    gene, num_patterns = GeneChain(joint.gene, values), len(joint.gene.sites.patterns)
    alone = StateSets(null.tree, null.sets, codes)
    alone.pruner.transitions.assign(null.chain.matrices(null.own_rate * joint.times)[None])
    phenotypes = alone.log_likelihoods(null.chain.root)[alone.patterns.of_site]
    columns = paired(joint, null.sets, np.column_stack([codes, np.full(len(codes), null.size)]))
    ratios = []
    for share in SHARES:
        rates = values[MU][0], (1 - share) * null.own_rate, share * null.own_rate * null.chain.speed
        chain = PairChain(gene, null.chain, *rates)
        pairs = chain.mixed(chain.by_class(columns))[columns.patterns.of_site].reshape(num_patterns, -1)
        ratios.append(2 * (pairs[:, :-1] - pairs[:, -1:] - phenotypes))
    return np.array(ratios)


def scan_sites(joint: Product, values: Values, null: Null, rng: np.random.Generator) -> Scan:
    """`values` fit the gene alone."""
    patterns, num_sites = joint.gene.sites.patterns, joint.gene.num_sites
    ratios = _ratios(joint, values, null, null.observed)[:, :, 0] * bool(null.num_changes)
    observed = ratios.max(axis=0).clip(0).round(9)
    shares = SHARES[ratios.argmax(axis=0)] * (observed > 0)

    def overall(statistics: Floats) -> Floats:
        """On the same scale, the mean likelihood ratio over the sites."""
        return 2 * np.logaddexp.reduce(statistics / 2 + np.log(patterns.weights / num_sites)[:, None], axis=0)

    def at_least(statistics: Floats) -> Floats:
        """For each pattern, how many sites of these replicates have as high a statistic."""
        order = np.argsort(-statistics, axis=None)
        reached = np.append(0, np.repeat(patterns.weights, statistics.shape[1])[order].cumsum())
        return reached[np.searchsorted(-statistics.ravel()[order], -observed, "right")]

    statistic, ranks, exceeding, count = overall(observed[:, None])[0], at_least(observed[:, None]), 0, 0
    size = max(1, min(MOST_COLUMNS, MOST_CODES // null.tree.num_tips) // len(patterns))
    num_pairs = joint.gene.num_states * null.size
    work = len(patterns) * null.tree.num_nodes * joint.gene.num_classes * num_pairs**2
    for batch in replicate_counts(BATCHES, work, MOST_WORK) if observed.any() else ():
        for codes in np.array_split(null.draw(batch, rng), math.ceil(batch / size), axis=1):
            statistics = _ratios(joint, values, null, codes).max(axis=0).clip(0).round(9)
            ranks += at_least(statistics)
            exceeding += int(np.sum(overall(statistics) >= statistic))
            count += codes.shape[1]
        if exceeding >= ENOUGH_EXCEEDANCES:
            break
    test = {"statistic": float(statistic), "p_value": (1 + exceeding) / (1 + count)}
    test |= {
        "linked_share": float(shares[observed.argmax()]),
        "phenotype_changes": null.num_changes,
        "replicates": count,
    }
    nus, p_values = shares * null.own_rate * null.chain.speed, ranks / ((1 + count) * num_sites)
    return Scan(observed[patterns.of_site], nus[patterns.of_site], p_values[patterns.of_site], test)
