"""A trait's Markov chain apart from its overall rate, its tree and its data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from phyloq.core.arrays import Floats, Values
from phyloq.models.discrete.rates import Rates, random_shares, shares
from phyloq.models.parameters import Parameter
from phyloq.models.stationary import stationary_distribution, stationary_pull_back

RATE, ROOT = "discrete.rate", "discrete.root"


class Chain(NamedTuple):
    matrix: Floats
    """The generator: row = from, and the mean of its exit rates is 1. Not to be changed in place."""
    root: Floats
    pull_back: Callable[[Floats, Floats], Values]
    """From gradients for all K x K entries and for the root, to gradients for the parameters."""


@dataclass(frozen=True, eq=False)
class Process:
    traits: Mapping[str, tuple[str, ...]]
    """The states of one column, or of two."""
    rates: Rates
    root: str | Floats = "equal"
    """Or "stationary", "estimate", or the probabilities."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keys of the spec that are not parameters."""
    lists_rates: bool = True
    """Whether every entry of Q is among the reported numbers."""
    rivals: Sequence[Rates] = ()
    """For two traits, the independent model and then those to test against it."""

    @cached_property
    def states(self) -> tuple[str, ...]:
        return joint_states(self.traits)

    @property
    def column(self) -> str:
        return "+".join(self.traits)

    @property
    def has_maximum(self) -> bool:
        return self.rates.has_maximum

    @property
    def depends_on_root(self) -> bool:
        """A symmetric chain that starts with all states equally likely looks the same in both directions."""
        possible = self.rates.possible
        is_symmetric = self.options.get("model") in ("ER", "SYM") and (possible == possible.T).all()
        return not (is_symmetric and (self._root_is("equal") or self._root_is("stationary")))

    @cached_property
    def parameters(self) -> list[Parameter]:
        estimated = self._root_is("estimate")
        return [*self.rates.parameters, *[replace(shares(ROOT, self.states, 1.0), reported=True)] * estimated]

    @cached_property
    def _rate_names(self) -> list[str]:
        names = [f"discrete.rates[{old}->{new}]" for old in self.states for new in self.states]
        return [names[cell] for cell in self.rates.cells]

    def chain(self, values: Values) -> Chain:
        matrix, back = self.rates.matrix(values)
        if self._root_is("estimate"):
            return Chain(matrix, values[ROOT], lambda for_q, for_root: back(for_q) | {ROOT: for_root})
        if self._root_is("stationary"):
            root = stationary_distribution(matrix)
            return Chain(
                matrix,
                root,
                lambda for_q, for_root: back(for_q + stationary_pull_back(matrix, root, for_root)),
            )
        root = np.full(len(matrix), 1 / len(matrix)) if isinstance(self.root, str) else self.root
        return Chain(matrix, root, lambda for_q, _: back(for_q))

    def _root_is(self, word: str) -> bool:
        return isinstance(self.root, str) and self.root == word

    def log_prior(self, values: Values) -> tuple[float, Values]:
        return self.rates.log_prior(values)

    def random_start(self, rng: np.random.Generator) -> Values:
        start = self.rates.random_start(rng) | {ROOT: random_shares(len(self.states), rng)}
        return {p.name: start[p.name] for p in self.parameters if p.name in start and not p.fixed}

    def summarise(self, values: Values, rate: float) -> dict[str, float]:
        """The reported parameters, and the entries of Q at this overall rate."""
        numbers: dict[str, float] = {}
        for parameter in self.parameters:
            if parameter.reported:
                numbers.update(zip(parameter.element_names, values[parameter.name].tolist(), strict=True))
        if self.lists_rates:
            entries = rate * self.rates.matrix(values)[0].take(self.rates.cells)
            numbers.update(zip(self._rate_names, entries.tolist(), strict=True))
        return numbers

    def values_behind(self, numbers: Mapping[str, Any]) -> Values:
        """The inverse of `summarise` for free or tied rates, if `numbers` has every entry of Q."""
        if not numbers.keys() >= set(self._rate_names):
            return {}
        entries = np.array([numbers[name] for name in self._rate_names], np.float64)
        rate = np.array([entries.sum() / self.rates.size])
        return {RATE: rate} | self.rates.start_from(self.rates.fill(entries))

    def spec(self, values: Values) -> dict[str, Any]:
        """The `discrete` section without its `rate`."""
        root = values[ROOT] if self._root_is("estimate") else self.root
        given = root if isinstance(root, str) else dict(zip(self.states, root.tolist(), strict=True))
        keys = {**self.options, "root": given, **self.rates.spec(values)}
        return {key: value for key, value in keys.items() if value is not None}

    def columns_of(self, codes: Any) -> dict[str, list[str]]:
        """Numbered states as the text of each column."""
        indices = np.unravel_index(codes, [len(states) for states in self.traits.values()])
        return {
            column: [states[code] for code in index.tolist()]
            for (column, states), index in zip(self.traits.items(), indices, strict=True)
        }


def joint_states(traits: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    return tuple("+".join(pair) for pair in product(*traits.values()))
