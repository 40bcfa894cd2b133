"""Readers and parsers for files, media, text and corpora."""
