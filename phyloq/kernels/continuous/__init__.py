"""Kernels for continuous traits under Brownian motion and the Ornstein-Uhlenbeck process."""
