"""Turn files into checked values, and results into files."""
