"""Runs a model once, records the operators that its inputs flow through, and exports those.

Every form of model comes down to the same operators, so all forms take this one path. What is recorded is float,
has no in-place writes, and rounds wherever PyTorch's kernels did, to the scales that they chose.
"""
