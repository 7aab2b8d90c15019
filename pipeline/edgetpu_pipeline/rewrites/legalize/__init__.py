"""Rewrites toward forms that are proven to map to the Edge TPU."""
