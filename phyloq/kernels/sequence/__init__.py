"""Kernels for the likelihood of an alignment on one rooted tree, with its gradient."""
