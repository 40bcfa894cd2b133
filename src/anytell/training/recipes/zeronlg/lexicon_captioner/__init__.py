"""`lexicon-captioner`: the text-only recipe of the default captioner."""
