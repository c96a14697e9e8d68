"""Molecular clocks: branch lengths from node times and a rate."""
