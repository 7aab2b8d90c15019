"""Puts integer operators in the place of float ones between DEQUANTIZE and QUANTIZE, on the same grids."""
