"""The search among a discrete trait's many local maxima."""

from dataclasses import replace

import numpy as np

from phyloq.core.tree import Tree
from phyloq.models.branches import FixedBranches
from phyloq.models.discrete.component import DiscreteTrait
from phyloq.models.discrete.process import RATE
from phyloq.models.model import Model
from phyloq.models.parts import Estimate, Maximiser

SAME_PEAK = 0.005
FEWEST_STARTS, PATIENCE = 3, 40
WORK = 6e10
"""After the fewest starts, no more begin once the time of about this many multiplications has been spent."""


def search(
    trait: DiscreteTrait,
    tree: Tree,
    maximise: Maximiser,
    rng: np.random.Generator,
    nested: Estimate | None = None,
) -> Estimate:
    """The best peak for the trait alone, on the lengths of `tree`.

    Starts are the default, the simpler model's best (`nested`, if that is known), and then by turns random
    ones and perturbations of the best so far. They end if the first few all agree, or when PATIENCE in a
    row have found nothing better.
    """
    model, process = Model(FixedBranches(tree), [trait]), trait.process
    peaks = [maximise(model, {})]
    if simpler := process.rates.simpler:
        nested = nested or search(trait.with_process(replace(process, rates=simpler)), tree, maximise, rng)
        peaks.append(
            maximise(model, nested.values | process.rates.start_from(simpler.matrix(nested.values)[0]))
        )
    if all(parameter.fixed for parameter in process.parameters):
        peaks += [maximise(model, {RATE: model.values[RATE] * factor}) for factor in (0.03, 10.0)]
        return max(peaks, key=lambda peak: peak.log_likelihood)
    cost = 3e6 + 5 * tree.num_nodes * (len(process.states) + 20) ** 2
    while True:
        heights = np.array([peak.log_likelihood for peak in peaks])
        best, agreed = peaks[heights.argmax()], heights.min() >= heights.max() - SAME_PEAK
        spent = cost * sum(peak.num_evaluations for peak in peaks)
        since_best = len(peaks) - np.argmax(heights >= heights.max() - SAME_PEAK)
        if since_best > PATIENCE or (len(peaks) >= FEWEST_STARTS and spent > WORK):
            return best
        if agreed and len(peaks) >= min(4 + trait.num_estimated, 12):
            return best
        start = process.random_start(rng)
        rate = np.sqrt(best.values[RATE] * model.values[RATE]) * np.exp(rng.normal(0.5, 1.0))
        if len(peaks) % 2:
            start = {name: 0.3 * value + 0.7 * best.values[name] for name, value in start.items()}
        peaks.append(maximise(model, start | {RATE: rate}))
