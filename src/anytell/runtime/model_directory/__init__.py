"""Model directories: configs, weights, downloads and the tower cache."""
