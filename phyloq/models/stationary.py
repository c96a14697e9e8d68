"""The stationary distribution of a rate matrix that has one closed class of states."""

import numpy as np

from phyloq.core.arrays import Floats


def _bordered(q: Floats) -> Floats:
    """Taking a constant from every entry moves the zero eigenvalue and leaves the others."""
    return q + q.diagonal().mean() / len(q)


def stationary_distribution(q: Floats) -> Floats:
    """NaN where there is no single one."""
    try:
        weights = -np.linalg.solve(_bordered(q).T, np.ones(len(q)))
    except np.linalg.LinAlgError:
        return np.full(len(q), np.nan)
    return weights.clip(0) / weights.clip(0).sum()


def stationary_pull_back(q: Floats, distribution: Floats, gradient: Floats) -> Floats:
    """Turn a gradient for the distribution into one for q, valid while its rows sum to 0."""
    if not np.isfinite(distribution).all():
        return np.zeros_like(q)
    return -np.outer(distribution, np.linalg.solve(_bordered(q), gradient))
