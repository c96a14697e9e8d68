"""Kernels for one discrete trait under any rate matrix."""
