"""Standalone files that releases ship. They run on Python 3.7 with NumPy 1.16."""
