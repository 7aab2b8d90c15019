"""All that ships with a build: Python 3.7, NumPy 1.16, Pillow 5.4, and no import from the rest of the package.

A build gets `coral_model.py` and the modules that it imports as one file, joined by `consumers/standalone.py`.
"""
