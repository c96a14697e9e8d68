"""Continuous traits under Brownian motion and the Ornstein-Uhlenbeck process."""
