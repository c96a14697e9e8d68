"""A model string's Markov chain, for use from Python."""

import numpy as np
from numpy.typing import ArrayLike

from phyloq.core.alignment import DNA
from phyloq.core.arrays import Floats, as_numbers
from phyloq.core.errors import InputError
from phyloq.models.sequence.substitution import Substitution
from phyloq.models.sequence.transitions import Transitions
from phyloq.spec.model_spec import specs_from_string
from phyloq.spec.model_string import read_model

SATURATED = 1e12
"""No longer time gives another matrix, and some would overflow."""


class SubstitutionModel:
    """Values that the string leaves out take their defaults. Rate classes play no part."""

    def __init__(self, string: str, states: str = "") -> None:
        spec = specs_from_string(string, ["sequence"], states=states)[0]
        alphabet = spec.sections["sequence"].alphabet(spec.place) or DNA
        model = read_model(string, alphabet, spec.place)
        if model.family == "auto":
            raise InputError("There are no data to choose a model from. Name one, such as GTR.")
        chain = Substitution(model, None)
        matrix = chain.matrix({parameter.name: parameter.value for parameter in chain.parameters})
        self.states = alphabet.states
        self.frequencies: Floats = matrix.frequencies
        self.rate_matrix: Floats = matrix.q
        self.mean_rate = float(-matrix.frequencies @ matrix.q.diagonal())

    def transition_matrices(self, times: ArrayLike) -> Floats:
        """exp(t Q) for each time, as [..., from, to]."""
        lengths, size = as_numbers(times, "The times"), len(self.states)
        if not (np.isfinite(lengths) & (lengths >= 0)).all():
            raise InputError("Times must be finite, and not negative.")
        transitions = Transitions(size, 1, lengths.size + 1)
        transitions.exponentiate(self.rate_matrix, np.append(lengths, 0.0).clip(max=SATURATED), np.ones(1))
        matrices = transitions.unpack(transitions.matrices)[0, :-1].reshape(*lengths.shape, size, size)
        return matrices / matrices.sum(axis=-1, keepdims=True)  # Rounding grows with the time.
