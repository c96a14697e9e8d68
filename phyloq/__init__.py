"""Fast phylogenetic inference for sequences, traits and dates."""
