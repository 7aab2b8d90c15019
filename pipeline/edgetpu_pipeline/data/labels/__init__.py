"""Finds and reads labels, in the forms in which people keep them."""
