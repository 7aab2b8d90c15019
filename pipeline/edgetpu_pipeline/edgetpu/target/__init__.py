"""What maps to the Edge TPU, and what it costs there."""
