"""The Invoke tasks: each parses flags, calls one function and prints."""
