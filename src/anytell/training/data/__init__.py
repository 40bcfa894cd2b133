"""Datasets, sampling and noising."""
