"""Sentence segmentation, protected spans and normalization."""
