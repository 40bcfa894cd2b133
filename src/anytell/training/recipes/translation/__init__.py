"""Supervised translation, with a deep encoder and a shallow decoder."""
