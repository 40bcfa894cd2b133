"""Captioning from a ResNet feature grid."""
