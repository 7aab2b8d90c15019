"""Turns every TensorFlow source into one form: a SavedModel with a single signature and static shapes.

    SavedModel ---- edited as a protocol buffer ----+
    .keras, .h5 --- loaded, traced and frozen ------+--> prepared SavedModel --> converter
    frozen graph -- cut at its inputs and outputs --+

The modules here that import TensorFlow belong in a fresh child process.
"""
