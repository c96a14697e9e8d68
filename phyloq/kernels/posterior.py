"""The standard transforms and priors of a whole model, in one call before its likelihood and one after.

Each row of `blocks` is a parameter: its transform, its prior, the start of its coordinates, and the start
and stop of its values. `maps` has two arguments of the transform for each value. models/transforms.py
defines the transforms.
"""

import math

from phyloq.core.arrays import Floats, Ints
from phyloq.kernels.covariance import covariance, log_lkj, pull_back_covariance
from phyloq.kernels.jit import kernel
from phyloq.kernels.priors import LKJ, add_prior

OTHER, REAL, HALF_LINE, INTERVAL, SOFT_ROOTS, SIMPLEX, COVARIANCE = range(7)


@kernel
def constrain(x: Floats, blocks: Ints, maps: Floats, value: Floats, local: Floats) -> float:
    """Fill in the values, and return the log Jacobian.

    For each coordinate, local[0] gets its value's derivative and local[1] the log Jacobian's.
    """
    total = 0.0
    for block in range(len(blocks)):
        kind, first, start, stop = blocks[block, 0], blocks[block, 2], blocks[block, 3], blocks[block, 4]
        if kind == SIMPLEX:
            largest, weight = 0.0, 0.0
            for k in range(first, first + stop - start - 1):
                largest = max(largest, x[k])
            for i in range(start, stop):
                logit = (x[first + i - start - 1] if i > start else 0.0) - largest
                value[i] = math.exp(logit)
                weight += value[i]
                total += logit
            total -= (stop - start) * math.log(weight)
            for i in range(start, stop):
                value[i] /= weight
        elif kind == COVARIANCE:
            covariance(x[first:], value[start:stop])
        elif kind != OTHER:
            for i in range(start, stop):
                k, offset, factor = first + i - start, maps[0, i], maps[1, i]
                if kind == REAL:
                    value[i], local[0, k], local[1, k] = x[k], 1.0, 0.0
                elif kind == HALF_LINE:
                    local[0, k], local[1, k] = factor * math.exp(x[k]), 1.0
                    value[i] = offset + local[0, k]
                    total += x[k]
                else:
                    small = math.exp(-abs(x[k]))
                    logistic = (1.0 if x[k] > 0 else small) / (1 + small)
                    if kind == INTERVAL:
                        value[i] = offset + factor * logistic
                        local[0, k], local[1, k] = factor * small / (1 + small) ** 2, 1 - 2 * logistic
                    else:
                        saturation, slope = offset, factor
                        grown = math.expm1(slope * (max(x[k], 0.0) + math.log1p(small)))
                        sinh = 0.5 * grown * (grown + 2) / (grown + 1)
                        double = 2 * sinh * (grown + 1 - sinh)
                        value[i] = saturation * sinh * sinh
                        local[0, k] = saturation * slope * double * logistic
                        local[1, k] = 2 * slope * logistic * (1 + 2 * sinh * sinh) / double + 1 - logistic
                    total += math.log(local[0, k])
    return total


@kernel
def pull_back(
    x: Floats, blocks: Ints, arguments: Floats, value: Floats, local: Floats, gradient: Floats, result: Floats
) -> float:
    """Add the priors to the values' `gradient`, carry it to the coordinates, and return the log prior."""
    total = 0.0
    for block in range(len(blocks)):
        kind, first, start, stop = blocks[block, 0], blocks[block, 2], blocks[block, 3], blocks[block, 4]
        prior = blocks[block, 1]
        total += add_prior(prior, start, stop, value, arguments, gradient)
        if kind == SIMPLEX:
            mean = 0.0
            for i in range(start, stop):
                mean += gradient[i] * value[i]
            for i in range(start + 1, stop):
                result[first + i - start - 1] = value[i] * (gradient[i] - mean - (stop - start)) + 1
        elif kind == COVARIANCE:
            pull_back_covariance(x[first:], gradient[start:stop], result[first:])
            if prior == LKJ:
                side, shape, rate = round(math.sqrt(stop - start)), arguments[0, start:], arguments[1, start:]
                total += log_lkj(x[first:], side, arguments[2, start], shape, rate, result[first:])
        elif kind != OTHER:
            for i in range(start, stop):
                k = first + i - start
                result[k] = gradient[i] * local[0, k] + local[1, k]
    return total
