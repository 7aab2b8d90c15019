"""Mends a quantized model that old runtimes would refuse or misread, with no float source and no data."""
