"""Translation: routing, segmentation, retries and inline tags."""
