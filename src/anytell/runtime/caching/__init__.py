"""The cache directory, and the databases of results in it."""
