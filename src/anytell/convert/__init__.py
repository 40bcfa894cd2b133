"""Conversion of pretrained checkpoints to model directories, in NumPy."""
