"""Mozilla's Firefox Translations models: download, file formats, conversion and smoke test."""
