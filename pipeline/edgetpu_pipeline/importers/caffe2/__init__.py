"""Caffe2's predict_net and init_net, read without Caffe2, as an ONNX model."""
