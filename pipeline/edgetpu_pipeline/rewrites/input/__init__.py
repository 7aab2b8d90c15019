"""Rewrites of a model's inputs: normalization, and raw pixels."""
