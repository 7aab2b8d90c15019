"""From a trained model and real samples to a checked, full-integer model on a Coral Edge TPU."""
