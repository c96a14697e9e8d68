"""Optimisers, intervals and samplers. Nothing here knows any biology."""
