"""Kernels for a gene and a phenotype that sometimes jump together."""
