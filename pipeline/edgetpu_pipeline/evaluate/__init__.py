"""Measures a built model against its reference and its labels, and applies the gates."""
