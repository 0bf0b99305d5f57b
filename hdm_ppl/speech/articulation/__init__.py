"""Measured articulators: their dynamics, and the mapping from them to sound (Lee 3.3, 4.2, 4.3)."""
