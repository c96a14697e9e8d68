"""Compiled code: arrays and scalars in, arrays out."""
