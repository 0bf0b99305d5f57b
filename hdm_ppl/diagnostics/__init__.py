"""Judging results: findings, comparisons of methods and of models, pictures and the report."""
