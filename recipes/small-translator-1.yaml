# The first stage of the translator of `small`: captions and everyday sentences, on which training converges fastest.
recipe: translate
layout:
  - multi30k/train.tsv*:2
  - parallel/tatoeba.en-de.*
  - parallel/tatoeba.en-fr.*:0.6
  - parallel/tatoeba.de-fr.*
  - parallel/tatoeba.en-zh.*:2
  - parallel/flickr8k-machine.*:1.5
  - parallel/3am.*
  - parallel/ted.en-de.*:0.7
  - parallel/ted.en-fr.*:0.25
  - parallel/ted.en-zh.*:0.15
  - parallel/xdailydialog.*:0.35
  - parallel/diabla.*
  - parallel/wmt.en-de.*:0.15
  - parallel/wmt.en-fr.*:0.3
  - parallel/wmt.en-zh.*:0.15
source: en,de,fr,zh
to: en,de,fr,zh
epochs: 1
batch_tokens: 3072
accumulate: 2
marked: 0.06
validations: 5
pieces: 5120
