"""Parity with the source framework: the comparison, its bounds and its gate."""
