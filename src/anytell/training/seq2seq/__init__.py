"""Code shared by all recipes that train a decoder."""
