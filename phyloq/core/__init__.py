"""Plain data. Importing it loads neither Numba nor SciPy."""
