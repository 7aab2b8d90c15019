"""ONNX to a graph. PyTorch and Caffe2 models come this way too."""
