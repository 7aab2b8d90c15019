"""The conditions under which an operator is refused, or its fate is unknown. Each comes with its evidence."""
