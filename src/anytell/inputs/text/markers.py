"""Marker characters that translation models are trained to copy from source to output."""

PLACEHOLDERS = "①②③④⑤⑥⑦⑧"  # each replaces a protected span: a number, URL, name or glossary term
# An open marker and the close marker with the same index enclose translatable text: an inline tag or an entity.
OPEN_MARKERS = "⑴⑵⑶"
CLOSE_MARKERS = "❶❷❸"
MARKERS = PLACEHOLDERS + OPEN_MARKERS + CLOSE_MARKERS
