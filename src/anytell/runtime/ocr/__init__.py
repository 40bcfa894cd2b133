"""Optical character recognition: the text in an image, and its main passages."""
