"""Discrete traits: a Markov chain with any rate matrix, on a few to a few hundred states."""
