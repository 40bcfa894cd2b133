"""The default captioner: a decoder trained on text alone, whose placeholder tokens are filled from a lexicon."""
