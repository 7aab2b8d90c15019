"""Shapes a build for the program that will run it: Frigate, Ultralytics, pycoral or the user's own."""
