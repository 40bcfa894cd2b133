"""Inline markup, shared by all document formats."""
