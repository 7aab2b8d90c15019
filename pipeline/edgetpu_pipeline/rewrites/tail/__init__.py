"""Splits off what must stay on the CPU at the end of a model, and joins it on again."""
