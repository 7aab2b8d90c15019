"""Runs edgetpu_compiler, and reads what it writes.

`compiling` is the stage. `run` calls the compiler once, `log` parses what it printed, and `messages` explains that.
`retry` calls it again with remedies, and `bisect` finds the operator that it fails on. `compiled` reads a compiled
file, and `install` installs the compiler.
"""
