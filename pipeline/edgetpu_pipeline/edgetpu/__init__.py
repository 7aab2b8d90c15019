"""All that is known of the target: what maps, what it costs, and how the compiler is called and understood."""
