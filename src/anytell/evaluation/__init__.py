"""Evaluation metrics and test set readers. Standard metrics come from their reference implementations."""
