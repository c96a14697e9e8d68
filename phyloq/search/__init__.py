"""Topologies: starting trees, moves and support."""
