"""Modes of the posterior: the optimiser on a compiled model, the search, and the fits."""
