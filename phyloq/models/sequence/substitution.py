"""Rate matrices with a mean rate of 1, from named parameters and back."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phyloq.core.alignment import DNA, PROTEIN
from phyloq.core.arrays import Floats, Values
from phyloq.core.protein_matrices import protein_matrix
from phyloq.core.settings import Prior
from phyloq.core.site_model import SiteModel
from phyloq.kernels.sequence.substitution import reversible_matrix, reversible_pull_back
from phyloq.models.parameters import Parameter
from phyloq.models.sequence.patterns import Patterns
from phyloq.models.stationary import stationary_distribution, stationary_pull_back
from phyloq.models.transforms import Simplex

FLAT = Prior("dirichlet", {"concentration": 1.0})


class Matrix(NamedTuple):
    q: Floats
    frequencies: Floats
    mean_rate: float
    """Before q was divided by it."""


class Substitution:
    """Q[i, j] = R[i, j] pi[j] with R symmetric; or for UNREST, Q[i, j] = R[i, j] for any R."""

    def __init__(self, model: SiteModel, patterns: Patterns | None, prefix: str = "sequence") -> None:
        self.model, self.size, self.prefix = model, model.alphabet.num_states, prefix
        self.exchange_name, self.frequency_name = f"{prefix}.exchange_rates", f"{prefix}.frequencies"
        self._cells = tuple(np.array(model.pairs).T)
        self._group = np.zeros((self.size, self.size), np.int64)
        self._group.T[self._cells] = model.ties
        self._group[self._cells] = model.ties
        self.parameters = [self._exchange_parameter(patterns)]
        self.has_own_frequencies = model.frequency_source in ("F", "FO") or "frequencies" in model.settings
        """Whether they are neither set by the family nor implied by the matrix."""
        if model.reversible:
            self.parameters.append(self._frequency_parameter(patterns))

    def _exchange_parameter(self, patterns: Patterns | None) -> Parameter:
        model, ties = self.model, self.model.ties
        if model.alphabet == PROTEIN and model.family != "MK":
            rates = protein_matrix(model.family if model.empirical else "LG")[0][self._cells]
        else:
            transitions = ("AG", "GA", "CT", "TC") if model.alphabet == DNA else ()
            rates = np.array([3.0 if label in transitions else 1.0 for label in model.pair_labels])
        first = np.unique(ties, return_index=True)[1]
        shares = np.bincount(ties, rates) / rates.sum()
        parameter = Parameter(
            self.exchange_name,
            Simplex(len(first)),
            rates[first] / rates[first].sum(),
            FLAT,
            tuple(model.pair_labels[pair] for pair in first),
            information=1 + shares * (patterns.num_changes if patterns else 0),
        )
        if model.empirical or len(first) == 1:
            return replace(parameter, fixed=True, reported=False)
        return parameter.configured(model.setting("exchange_rates"))

    def _frequency_parameter(self, patterns: Patterns | None) -> Parameter:
        source, setting = self.model.frequency_source, self.model.setting("frequencies")
        start = np.full(self.size, 1 / self.size)
        if patterns and source in ("F", "FO"):
            start = patterns.frequencies
        elif source != "FQ" and self.model.empirical:
            start = protein_matrix(self.model.family)[1]
        information = 1 + start * (patterns.num_sites + patterns.num_changes / 2 if patterns else 0)
        labels = tuple(self.model.alphabet.states)
        parameter = Parameter(self.frequency_name, Simplex(self.size), start, FLAT, labels, information)
        if source == "FO" or "frequencies" in self.model.settings:
            return replace(parameter, value=(start + 1e-3) / (1 + 1e-3 * self.size)).configured(setting)
        return replace(parameter, fixed=bool(patterns) or source != "F", counted=source == "F")

    def matrix(self, values: Values) -> Matrix:
        exchange = values[self.exchange_name]
        if self.model.reversible:
            q, frequencies = np.empty((self.size, self.size)), values[self.frequency_name]
            return Matrix(q, frequencies, reversible_matrix(exchange, self._group, frequencies, q))
        q = np.zeros((self.size, self.size))
        q[self._cells] = exchange
        q -= np.diag(q.sum(axis=1))
        frequencies = stationary_distribution(q)
        mean_rate = float(-frequencies @ q.diagonal())
        return Matrix(q / mean_rate, frequencies, mean_rate)

    def pull_back(self, values: Values, matrix: Matrix, for_q: Floats, for_frequencies: Floats) -> Values:
        """It adds to `for_frequencies` in place."""
        q, frequencies, mean_rate = matrix
        exchange = values[self.exchange_name]
        if self.model.reversible:
            for_exchange = np.zeros(len(exchange))
            reversible_pull_back(
                exchange, self._group, frequencies, q, mean_rate, for_q, for_exchange, for_frequencies
            )
            return {self.exchange_name: for_exchange, self.frequency_name: for_frequencies}
        for_scale = np.vdot(for_q, q)
        for_frequencies += for_scale * q.diagonal()
        for_q = (
            for_q + for_scale * np.diag(frequencies) + stationary_pull_back(q, frequencies, for_frequencies)
        )
        return {self.exchange_name: (for_q - for_q.diagonal()[:, None])[self._cells] / mean_rate}

    def named(self, values: Values) -> dict[str, dict[str, float]]:
        """Its keys of the spec. Exchange rates sum to 1 over all pairs."""
        named = {}
        if self.parameters[0].reported:
            rates = values[self.exchange_name][self.model.ties]
            named["exchange_rates"] = dict(
                zip(self.model.pair_labels, (rates / rates.sum()).tolist(), strict=True)
            )
        frequencies = (
            values[self.frequency_name] if self.model.reversible else self.matrix(values).frequencies
        )
        named["frequencies"] = dict(zip(self.model.alphabet.states, frequencies.tolist(), strict=True))
        return named
