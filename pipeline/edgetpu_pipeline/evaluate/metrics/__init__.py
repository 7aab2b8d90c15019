"""One scorer for each task. Each sees every sample once, and keeps only what its figures need."""
