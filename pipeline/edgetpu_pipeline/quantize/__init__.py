"""Post-training quantization (PTQ): from a float graph and calibration samples to a full-integer graph."""
