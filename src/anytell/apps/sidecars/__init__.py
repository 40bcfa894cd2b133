"""Sidecar files: text captions for datasets, and XMP metadata for photo libraries."""
