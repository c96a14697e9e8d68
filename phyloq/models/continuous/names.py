"""The names of the continuous model's parameters, and of the numbers that are derived from them."""

DRIFT, OPTIMUM, DIFFUSION, ROOT, ERROR = (
    f"continuous.{name}" for name in ("drift", "optimum", "diffusion", "root", "measurement_error")
)
STATIONARY, HALF_LIFE, FREQUENCY = (
    f"continuous.{name}" for name in ("stationary_covariance", "half_life", "frequency")
)
PULL, TILT, SPIN, ANGLES, BASIS, ENTRIES = (
    f"continuous.{name}" for name in ("pull", "tilt", "spin", "angles", "basis", "entries")
)
"""The unreported parameters behind a drift."""
