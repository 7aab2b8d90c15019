"""What `inspect` shows on a terminal. These modules make renderables, and print nothing."""
