"""Two traits as one chain on pairs of states. The first trait's state is the slower index."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.core.settings import Setting
from phyloq.models.discrete.jump import jump_pull_back, uniformise
from phyloq.models.discrete.rates import PullBack, Rates, TiedRates, shares

SHARES = "discrete.shares"


def dependent_rates(
    traits: Sequence[TiedRates], columns: Sequence[str], states: Sequence[Sequence[str]]
) -> tuple[Any, list[str]]:
    """Classes and labels that give each trait its own rates in each state of the other (Pagel's model)."""
    first, second = traits
    classes = np.full((first.size, second.size, first.size, second.size), -1)
    labels: list[str] = []
    for which, view in enumerate((classes, classes.transpose(1, 0, 3, 2))):
        trait = traits[which]
        for index, state in enumerate(states[1 - which]):
            block = view[:, index, :, index]
            block[trait.possible] = trait.classes[trait.possible] + len(labels)
            labels += [f"{columns[which]}:{label}|{state}" for label in trait.labels]
    return classes.reshape(first.size * second.size, -1), labels


class PairRates(Rates):
    """a Q x I + b I x R + c (J x H - I), where x is the Kronecker product and a, b, c are shares.

    J = I + Q / max|Q[i,i]| and likewise H say where a simultaneous jump leads. Without `together`, c is 0.
    """

    def __init__(
        self,
        traits: Sequence[TiedRates],
        columns: Sequence[str],
        together: bool,
        num_changes: float,
        setting: Setting | None = None,
    ) -> None:
        self._traits, self._columns, self._together = tuple(traits), tuple(columns), together
        self.name = "simultaneous" if together else "independent"
        self._identities = one, other = [np.eye(trait.size) for trait in traits]
        first, second = (trait.possible for trait in traits)
        moves = _kronecker(first, other) + _kronecker(one, second) + together * _kronecker(first, second)
        super().__init__(moves > 0)
        self._labels = (*columns, "both")[: 2 + together]
        self.parameters = [parameter for trait in traits for parameter in trait.parameters]
        self.parameters.append(shares(SHARES, self._labels, num_changes, setting))

    def matrix(self, values: Values) -> tuple[Floats, PullBack]:
        generators, pull_backs = zip(*(trait.matrix(values) for trait in self._traits), strict=True)
        (one, other), weights = self._identities, values[SHARES]
        jumps = [uniformise(generator)[1] for generator in generators]
        terms = [_kronecker(generators[0], other), _kronecker(one, generators[1]), _kronecker(*jumps)]
        in_cells = np.array([term.take(self.cells) for term in terms[: len(weights)]])
        matrix, to_cells = self._normalised(weights @ in_cells)

        def pull_back(gradient: Floats) -> Values:
            for_cells, for_terms = to_cells(gradient), np.zeros((len(one), len(other)) * 2)
            for_terms.put(self.cells, for_cells)
            gradients = {SHARES: in_cells @ for_cells}
            for which, pattern in enumerate(("ikjl,kl->ij", "ikjl,ij->kl")):
                for_generator = weights[which] * np.einsum(pattern, for_terms, self._identities[1 - which])
                if self._together:
                    for_jump = weights[2] * np.einsum(pattern, for_terms, jumps[1 - which])
                    for_generator += jump_pull_back(generators[which], for_jump)
                gradients |= pull_backs[which](for_generator)
            return gradients

        return matrix, pull_back

    def start_from(self, matrix: Floats) -> Values:
        blocks = matrix.reshape([trait.size for trait in self._traits] * 2)
        start: Values = {}
        weights = np.zeros(len(self._labels))
        for which, alone in enumerate((blocks[:, 0, :, 0], blocks[0, :, 0, :])):
            start |= self._traits[which].start_from(alone)
            weights[which] = alone.take(self._traits[which].cells).sum() / len(alone)
        return start | {SHARES: weights / weights.sum()}

    def spec(self, values: Values) -> dict[str, Any]:
        keys: dict[str, Any] = {"shares": dict(zip(self._labels, values[SHARES].tolist(), strict=True))}
        for column, trait in zip(self._columns, self._traits, strict=True):
            if trait.parameters:
                keys.setdefault("relative_rates", {})[column] = trait.spec(values)["relative_rates"]
        return keys


def _kronecker(first: Any, second: Any) -> Floats:
    """Several times as fast as np.kron on small matrices."""
    return (first[:, None, :, None] * second[:, None, :]).reshape(len(first) * len(second), -1)
