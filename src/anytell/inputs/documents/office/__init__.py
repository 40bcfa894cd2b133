"""Office document formats."""
