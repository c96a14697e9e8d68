"""Summaries of draws, and the convergence diagnostics of Vehtari et al. (2021)."""

from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from phyloq.core.arrays import Floats

_BATCH_ENTRIES = 1_000_000


class Diagnostics(NamedTuple):
    ess: Floats
    """The bulk effective sample size."""
    r_hat: Floats
    """The larger of the rank-normalised split R-hats of the draws and of their distances from the median."""


def diagnose(draws: Floats) -> Diagnostics:
    """Diagnose draws[chain, draw, quantity]. NaN counts as the largest value."""
    num_chains, num_draws, width = draws.shape
    half = num_draws // 2
    ess, r_hat = np.zeros(width), np.full(width, np.inf)
    if half < 2:
        return Diagnostics(ess, r_hat)
    batch = max(1, _BATCH_ENTRIES // (num_chains * num_draws))
    with np.errstate(all="ignore"):
        for start in range(0, width, batch):
            columns = slice(start, start + batch)
            split = np.concatenate((draws[:, :half, columns], draws[:, -half:, columns])).transpose(2, 0, 1)
            split = np.nan_to_num(np.ascontiguousarray(split), nan=1e300, posinf=1e300, neginf=-1e300)
            scores = _normal_scores(split)
            folded = _normal_scores(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
            ess[columns], r_hat[columns] = effective_size(scores), np.maximum(_r_hat(scores), _r_hat(folded))
    return Diagnostics(ess, r_hat)


def effective_size(draws: Floats) -> Floats:
    """For the mean of draws[quantity, chain, draw], by Geyer's initial monotone sequence over the chains."""
    _, num_chains, num_draws = draws.shape
    total, means = num_chains * num_draws, draws.mean(axis=2, keepdims=True)
    length = 1 << (2 * num_draws - 1).bit_length()
    spectrum = np.fft.rfft(draws - means, length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = np.fft.irfft(power, length)[:, : num_draws // 2 * 2] / num_draws
    variance = covariance[:, :1] + (means.var(axis=1, ddof=1) if num_chains > 1 else 0)
    constant = np.ptp(draws, axis=(1, 2)) == 0
    variance[constant] = 1.0
    correlation = 1 - (covariance[:, :1] * num_draws / (num_draws - 1) - covariance) / variance
    correlation[:, 0] = 1
    pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1).clip(0)
    time = np.maximum(2 * pairs.sum(axis=1) - 1, 1 / np.log10(max(total, 10)))
    return np.where(constant, total, total / time)


def highest_density(draws: Floats, probability: float = 0.95) -> tuple[Floats, Floats]:
    """The ends of the shortest interval that holds that share of draws[draw, ...]."""
    ordered = np.sort(draws, axis=0)
    span = min(int(probability * len(ordered)), len(ordered) - 1)
    with np.errstate(invalid="ignore"):
        widths = np.nan_to_num(ordered[span:] - ordered[: len(ordered) - span], nan=np.inf, posinf=np.inf)
    first = np.expand_dims(widths.argmin(axis=0), 0)
    return np.take_along_axis(ordered, first, 0)[0], np.take_along_axis(ordered, first + span, 0)[0]


def _r_hat(draws: Floats) -> Floats:
    num_draws = draws.shape[2]
    ratio = draws.mean(axis=2).var(axis=1, ddof=1) / draws.var(axis=2, ddof=1).mean(axis=1)
    return np.where(np.ptp(draws, axis=(1, 2)) == 0, 1.0, np.sqrt(ratio + (num_draws - 1) / num_draws))


def _normal_scores(draws: Floats) -> Floats:
    """Replace each quantity's draws by the Gaussian quantiles of their ranks. Ties share a mean rank."""
    flat = draws.reshape(len(draws), -1)
    order = np.argsort(flat, axis=1)
    ordered, count = np.take_along_axis(flat, order, axis=1), flat.shape[1]
    begins = np.ones(flat.shape, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=begins[:, 1:])
    starts = np.flatnonzero(begins)
    lengths = np.diff(starts, append=flat.size)
    sorted_scores = np.repeat(_quantiles(count)[2 * (starts % count) + lengths - 1], lengths)
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, sorted_scores.reshape(flat.shape), axis=1)
    return scores.reshape(draws.shape)


@lru_cache(maxsize=1)
def _quantiles(count: int) -> Floats:
    """Blom's scores for the ranks 1, 1.5, 2, ..., count."""
    shares = (np.arange(count) / 2 + 5 / 8) / (count + 1 / 4)
    lower_half = np.array(list(map(NormalDist().inv_cdf, shares.tolist())))
    return np.concatenate((lower_half, -lower_half[-2::-1]))
