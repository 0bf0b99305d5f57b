"""Comparing methods, and looking at results."""
