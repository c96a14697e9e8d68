"""Kernels for a tree that keeps changing: search, support and sampling of topologies."""
