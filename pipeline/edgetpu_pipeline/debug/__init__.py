"""Finds where a quantized model's error arises, and why."""
