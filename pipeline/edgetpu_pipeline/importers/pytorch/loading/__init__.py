"""Loads each form of a PyTorch model as a `LoadedModel`, which can be run."""
