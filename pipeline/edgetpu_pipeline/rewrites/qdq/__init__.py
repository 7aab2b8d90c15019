"""QDQ fusion: a float operator between DEQUANTIZE and QUANTIZE becomes an integer one with the same qparams."""
