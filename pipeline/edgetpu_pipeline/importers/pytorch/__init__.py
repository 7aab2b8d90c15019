"""Turns a PyTorch model, however it was saved, into ONNX.

    .pt2, TorchScript, a function, a pickle --loading/--> a callable --capture/--> calls --PyTorch's exporter--> ONNX

The modules in `loading` and `capture` import torch, and so belong in a fresh child process.
"""
