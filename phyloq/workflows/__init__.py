"""Assemble and run a fit, a simulation or a batch."""
