"""Exact rewrites that make a graph smaller or plainer, whatever device runs it."""
