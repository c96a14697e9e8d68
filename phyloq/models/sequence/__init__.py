"""Substitution models and the likelihood of an alignment."""
