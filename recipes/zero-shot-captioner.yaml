# The captioner of `zero-shot`, trained on text only.
recipe: reconstruct-captions
to: en,de,fr,zh
batch_tokens: 6144
extends: none
