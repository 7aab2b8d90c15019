"""From a float graph to an int8 one, and where its error arises."""
