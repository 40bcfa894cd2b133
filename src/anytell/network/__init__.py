"""PyTorch definitions of all networks, the PyTorch backend, and ONNX export."""
