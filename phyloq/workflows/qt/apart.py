"""The gene and the phenotype fitted each without the other, and the test of a link between them."""

from typing import Any

import numpy as np

from phyloq.core.arrays import Values
from phyloq.core.errors import InputError
from phyloq.inference.maximum import maximise, maximise_function
from phyloq.inference.mode import find_mode
from phyloq.models.branches import FixedBranches
from phyloq.models.model import Model
from phyloq.models.posterior import Posterior
from phyloq.models.qt.bursts import Bursts
from phyloq.models.qt.component import MU, NU, Joint, P, named
from phyloq.models.qt.gene import GeneChain
from phyloq.models.qt.link import AtBursts, AtEvents, Null, link_test
from phyloq.models.qt.product import Product
from phyloq.models.qt.proposal import settle
from phyloq.models.qt.scan import scan_sites
from phyloq.models.qt.single import FirstOrder, SingleJumps
from phyloq.workflows.qt.maximum import approach


def fit_each(joint: Joint, rng: np.random.Generator) -> dict[str, Values]:
    gene = fit_clock(joint)
    if isinstance(joint, Bursts):
        gene = fit_bursts(joint, gene, rng)
    return {"gene": gene, "phenotype": fit_phenotype(joint, rng)}


def fit_clock(joint: Joint) -> Values:
    """The gene alone under a strict clock, with mu free."""
    mu = joint.default_rates()[0]

    def evaluate(values: Values) -> tuple[float, Values]:
        chain = GeneChain(joint.gene, values)
        value, gradient = chain.evaluate(values[MU] * joint.times, chain.rates)
        return value, chain.pull_back(gradient) | named({MU: gradient.lengths @ joint.times})

    parameters = [mu, *joint.gene.sequence.parameters]
    peak = maximise_function(evaluate, parameters, joint.values | {MU: mu.value})
    if peak.log_likelihood == -np.inf:
        raise InputError(
            "The gene is impossible on this tree, most likely because branches of length 0 join tips whose "
            "sequences differ. Give those branches a small length."
        )
    # On a large tree each site is sure of its class, and mu has a peak for each way of sharing them out.
    chain, clocks = (
        GeneChain(joint.gene, peak.values),
        peak.values[MU][0] * np.exp(np.linspace(-1.1, 1.1, 12)),
    )
    heights = [chain.log_likelihood(clock * joint.times, chain.rates) for clock in clocks]
    if max(heights) > peak.log_likelihood:
        peak = maximise_function(evaluate, parameters, peak.values | named({MU: clocks[np.argmax(heights)]}))
    return {parameter.name: peak.values[parameter.name] for parameter in parameters}


def fit_phenotype(joint: Joint, rng: np.random.Generator) -> Values:
    """The phenotype alone, with its rate free."""
    model = Model(FixedBranches(joint.tree), [joint.phenotype.trait])
    if joint.has_maximum:
        return maximise(model, seed=joint.seed).values
    posterior = Posterior(model)
    return posterior.values(find_mode(posterior, None, rng))


def fit_bursts(joint: Bursts, clock: Values, rng: np.random.Generator) -> Values:
    """The gene alone under algorithm 2, roughly."""
    alone, mu = joint.without_phenotype(), float(clock[MU][0])
    nu = 0.25 * joint.unit
    start = clock | named({MU: 0.85 * mu, NU: nu, P: min(max(0.2 * mu / nu, 1e-6), 0.3)})
    return approach(alone, alone.starting_at(start).values, rng, nu)


def run_test(joint: Joint, alone: dict[str, Values], rng: np.random.Generator) -> dict[str, Any]:
    """The `test`, and under the product form the columns for the `sites`."""
    null, gene = Null(joint.phenotype, alone["phenotype"]), joint.values | alone["gene"]
    if isinstance(joint, Product):
        *sites, test = scan_sites(joint, gene, null, rng)
        return {"test": test, "sites": sites}
    if isinstance(joint, Bursts):
        return {"test": link_test(null, AtBursts(settle(joint.without_phenotype(), gene)[0].weights), rng)}
    assert isinstance(joint, SingleJumps)
    first = FirstOrder(joint, gene | named({NU: 0.0}))
    return {"test": link_test(null, AtEvents(first.exposures * first.events * gene[MU]), rng)}
