"""The stages of a build. `build.py` lists them in order."""
