"""Trained models of phones, and what they do: align, recognise and rescore."""
