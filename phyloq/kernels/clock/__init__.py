"""Kernels for node times, relaxed clocks and tree priors."""
