"""Smoothers, one module a method, and learning."""
