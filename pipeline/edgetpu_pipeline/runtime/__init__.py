"""All that ships with a build: Python 3.7, NumPy 1.16, Pillow 5.4, and no import from the package."""
