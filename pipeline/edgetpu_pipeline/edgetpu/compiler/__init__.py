"""Runs edgetpu_compiler, and reads what it writes."""
