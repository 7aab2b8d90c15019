"""Box layouts: how they are recognized, and how they are decoded as operators."""
