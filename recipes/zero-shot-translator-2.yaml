# The second stage of the translator of `zero-shot`. Pass the first stage's output directory as init.
recipe: back-translate
layout:  # with `disjoint`, a German sentence and its French translation are never both used
  - multi30k/descriptions.tsv*@en:0.6
  - multi30k/descriptions.tsv*@de:0.3
  - multi30k/train.tsv*@de:2
  - multi30k/train.tsv*@fr:2.5
  - parallel/flickr8k-machine.*@zh
  - flickr8k/train.tsv*@zh:0.3
disjoint: true
epochs: 0.75
batch_tokens: 4096
learning_rate: 0.0015
denoising: 0
validations: 1
length_penalty: 1.3
