"""Each form of a PyTorch model to one thing that can be run: a `Model`."""
