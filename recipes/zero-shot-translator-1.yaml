# The first stage of the translator of `zero-shot`, trained on monolingual text only.
recipe: reconstruct-translation
layout:  # with `disjoint`, a German sentence and its French translation are never both used
  - multi30k/descriptions.tsv*@en:0.6
  - multi30k/descriptions.tsv*@de:0.3
  - multi30k/train.tsv*@de:2
  - multi30k/train.tsv*@fr:2.5
  - parallel/flickr8k-machine.*@zh
  - flickr8k/train.tsv*@zh:0.3
disjoint: true
decoder_layers: 2
hidden: 1024
pieces: 3072
epochs: 3.5
batch_tokens: 4096
validations: 3
