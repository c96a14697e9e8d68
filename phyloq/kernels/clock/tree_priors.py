"""Densities of node ages. Each returns its log, and the gradients for its parameters and for the ages.

`splits` is one less than a node's number of children: -1 for a tip, and above 1 for a polytomy, which counts
as that many simultaneous events.
"""

import cmath
import math

import numpy as np

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.jit import inline, kernel


@kernel
def coalescent(
    ages: Floats, order: Ints, splits: Floats, size: float, growth: float
) -> tuple[float, Floats, Floats]:
    """Each pair of lineages meets at rate exp(growth age) / size. `order` sorts the nodes by age."""
    for_parameters, for_ages = np.zeros(2), np.empty(len(ages))
    lineages, waiting, num_events, event_ages, waiting_by_growth = 0.0, 0.0, 0.0, 0.0, 0.0
    for node in order:
        age, events, before = ages[node], max(splits[node], 0.0), lineages
        lineages -= splits[node]
        pairs_lost = 0.5 * (before * (before - 1) - lineages * (lineages - 1)) / size
        x = growth * age
        if abs(x) < 1e-4:
            integral, slope = age * (1 + x / 2 + x * x / 6), age * age * (0.5 + x / 3 + x * x / 8)
        else:
            integral = math.expm1(x) / growth
            slope = (age * (1 + growth * integral) - integral) / growth
        waiting += pairs_lost * integral
        waiting_by_growth += pairs_lost * slope
        num_events += events
        event_ages += events * age
        for_ages[node] = events * growth - pairs_lost * (1 + growth * integral)
    for_parameters[0], for_parameters[1] = (waiting - num_events) / size, event_ages - waiting_by_growth
    return growth * event_ages - num_events * math.log(size) - waiting, for_parameters, for_ages


@inline
def _birth_death(
    ages: Floats,
    splits: Floats,
    growth: complex,
    death: complex,
    proportion: complex,
    serial: bool,
    for_ages: Floats,
) -> complex:
    birth, root = growth + death, len(ages) - 1
    through_time, at_present = (death * proportion, 0j) if serial else (0j, proportion)
    c1 = cmath.sqrt(growth * growth + 4 * birth * through_time)
    c2 = (2 * birth * at_present - growth) / c1
    total, youngest, num_tips = 0j, 0, 0
    for node in range(root):
        if ages[node] < ages[youngest]:
            youngest = node
    for_youngest = 0.0
    for node in range(root + 1):
        age = ages[node] - ages[youngest]
        decay = cmath.exp(-c1 * age) * (1 - c2)
        below = 1 + c2 + decay
        weight = splits[node] + (node == root)
        total += weight * (-c1 * age - 2 * cmath.log(below / 2))
        slope = weight * c1 * (2 * decay / below - 1)
        if node == root:  # Both sides of the root left a sample.
            sampled = (growth + c1 * (1 + c2 - decay) / below) / (2 * birth)
            total -= 2 * cmath.log(sampled)
            slope -= 2 * c1 * c1 * decay * (1 + c2) / (below * below * birth * sampled)
        num_tips += splits[node] < 0
        for_ages[node] = slope.real
        for_youngest -= slope.real
    for_ages[youngest] += for_youngest
    return total + (num_tips - 2) * cmath.log(birth) + num_tips * cmath.log(through_time + at_present)


@kernel
def birth_death(
    ages: Floats, splits: Floats, parameters: Floats, serial: bool
) -> tuple[float, Floats, Floats]:
    """Given the root's age, for parameters (birth - death, death, proportion sampled), after Stadler (2010).

    If `serial`, that proportion of the deaths are samples. Otherwise it is of the lineages at the present.
    The parameters' gradient is taken by complex steps, which lose no digits.
    """
    for_parameters, for_ages, total, step = np.empty(3), np.empty(len(ages)), 0j, 1e-40
    for index in range(3):
        growth = complex(parameters[0], step * (index == 0))
        death = complex(parameters[1], step * (index == 1))
        proportion = complex(parameters[2], step * (index == 2))
        total = _birth_death(ages, splits, growth, death, proportion, serial, for_ages)
        for_parameters[index] = total.imag / step
    return total.real, for_parameters, for_ages
