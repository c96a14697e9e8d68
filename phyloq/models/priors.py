"""Named priors, in the form that the kernels take."""

import math
from collections.abc import Callable

import numpy as np

from phyloq.core.arrays import Floats
from phyloq.core.settings import Prior
from phyloq.kernels import priors as kinds

_log_gamma = np.vectorize(math.lgamma, otypes=[float])
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def log_density(prior: Prior, value: Floats) -> tuple[float, Floats]:
    """The log-density and its gradient. A prior that `lower` or `upper` cuts is not normalised again."""
    return density_of(prior, len(value))(value)


def density_of(prior: Prior | None, size: int) -> Callable[[Floats], tuple[float, Floats]]:
    """As `log_density`, for repeated use."""
    kind, arguments = encode(prior, size)

    def density(value: Floats) -> tuple[float, Floats]:
        gradient = np.zeros(size)
        return kinds.add_prior(kind, 0, size, np.array(value, np.float64), arguments, gradient), gradient

    return density


def encode(prior: Prior | None, size: int) -> tuple[int, Floats]:
    """The kernels' code for a prior on `size` elements, and its table of arguments."""
    table = np.zeros((6, size))
    table[kinds.LOWER], table[kinds.UPPER] = -np.inf, np.inf
    if prior is None:
        return kinds.FLAT, table
    kind, arguments, constant, (lower, upper) = _describe(prior, size)
    for row, argument in enumerate(arguments):
        table[row] = argument
    table[kinds.CONSTANT] = constant
    table[kinds.LOWER] = np.maximum(lower, prior.arguments.get("lower", -np.inf))
    table[kinds.UPPER] = np.minimum(upper, prior.arguments.get("upper", np.inf))
    return kind, table


def _describe(prior: Prior, size: int) -> tuple[int, tuple, float | Floats, tuple[float, float]]:
    """The kind, its arguments, each element's share of the log normalising constant, and the support."""
    given, real, positive = prior.arguments, (-np.inf, np.inf), (0.0, np.inf)
    match prior.distribution:
        case "normal":
            return kinds.NORMAL, (given["mean"], given["sd"]), -np.log(given["sd"]) - _LOG_ROOT_TWO_PI, real
        case "lognormal":
            sd = given["log_sd"]
            return kinds.LOGNORMAL, (given["log_mean"], sd), -np.log(sd) - _LOG_ROOT_TWO_PI, positive
        case "exponential" | "gamma":
            shape, rate = given.get("shape", 1.0), given["rate"]
            return kinds.GAMMA, (shape, rate), shape * np.log(rate) - _log_gamma(shape), positive
        case "inverse_gamma":
            shape, scale = given["shape"], given["scale"]
            return kinds.INVERSE_GAMMA, (shape, scale), shape * np.log(scale) - _log_gamma(shape), positive
        case "beta":
            alpha, beta = given["alpha"], given["beta"]
            constant = _log_gamma(alpha + beta) - _log_gamma(alpha) - _log_gamma(beta)
            return kinds.BETA, (alpha, beta), constant, (0.0, 1.0)
        case "uniform":
            return kinds.FLAT, (), -np.log(given["upper"] - given["lower"]), real
        case "log_uniform":
            return kinds.GAMMA, (0.0, 0.0), -np.log(np.log(given["upper"] / given["lower"])), positive
        case "student_t" | "cauchy":
            degrees, scale = given.get("degrees", 1.0), given["scale"]
            constant = _log_gamma((degrees + 1) / 2) - _log_gamma(degrees / 2)
            constant -= np.log(scale * np.sqrt(degrees * np.pi))
            return kinds.STUDENT, (given["location"], scale, degrees), constant, real
        case "laplace":
            return kinds.LAPLACE, (given["location"], given["scale"]), -np.log(2 * given["scale"]), real
        case "dirichlet":
            concentration = np.broadcast_to(given["concentration"], size)
            constant = math.lgamma(concentration.sum()) / size - _log_gamma(concentration)
            return kinds.GAMMA, (concentration, 0.0), constant, positive
        case "gamma_dirichlet":
            shape, rate = given["shape"], given["rate"]
            shares = Prior("dirichlet", {"concentration": given.get("concentration", 1.0)})
            _, (concentration, _), constant, _ = _describe(shares, size)
            constant += (shape * np.log(rate) - _log_gamma(shape)) / size
            return kinds.GAMMA_DIRICHLET, (concentration, rate, shape), constant, positive
        case "lkj":  # The variances' arguments stand first among the matrix's elements.
            shape, rate = (np.resize(given.get(key, 1.0), size) for key in ("shape", "rate"))
            return kinds.LKJ, (shape, rate, given["concentration"]), 0.0, real
    raise ValueError(f"unknown distribution {prior.distribution}")
