"""Inference on ONNX Runtime. This package does not import torch."""
