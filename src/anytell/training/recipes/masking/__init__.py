"""Data-efficient masking strategies for vision-language training."""
