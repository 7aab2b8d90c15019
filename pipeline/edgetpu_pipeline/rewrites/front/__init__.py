"""Splits off what must run on the host before the first layer, and joins it on again."""
