"""The constants of a 95% interval."""

QUANTILE = 1.959963984540054
"""Its reach, in a Gaussian's standard deviations."""
DROP = QUANTILE**2 / 2
"""The fall in log-likelihood at its ends."""
