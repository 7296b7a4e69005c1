"""Numerics of variable selection: arrays in, arrays out, no PyMC and no ArviZ."""
