"""The click commands. Importing them loads neither Numba nor SciPy."""
