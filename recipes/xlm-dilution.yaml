# XLM-R's transfer-dilution trade-off: layers and steps stay constant as languages are added.
# French is the low-resource language, with 10% of its text.
recipe: compare
measure: perplexity
test: "{data}/multi30k/test.tsv.xz"
to: fr,en
shared:
  objectives: clm
  data:
    - "{data}/multi30k/train.tsv.xz@fr:0.1"
    - "{data}/multi30k/train.tsv.xz@en"
    - "{data}/multi30k/train.tsv.xz@de"
    - "{data}/multi30k/train.tsv.xz@cs"
    - "{data}/parallel/flickr8k-machine.en-zh.tsv.xz@zh:0.3"
    - "{data}/parallel/kss.en-ko.tsv.xz@ko"
    - "{data}/mono/hi.txt.xz:0.3"
    - "{data}/mono/ne.txt.xz:0.3"
  val: "{data}/multi30k/val.tsv.xz@fr"
  exponent: 0.3
  tagged: 1
  layers: 3
  width: 128
  heads: 4
  hidden: 384
  pieces: 2048
  batch_tokens: 2048
  compile: "no"
  max_tokens: 64
  learning_rate: 0.005
  steps: 400
runs:
  1 language: {to: fr}
  2 languages: {to: "fr,en"}
  4 languages: {to: "fr,en,de,cs"}
  8 languages: {to: "fr,en,de,cs,zh,ko,hi,ne"}
  1 language and 6144 pieces: {like: 1 language, pieces: 6144}
  2 languages and 6144 pieces: {like: 2 languages, pieces: 6144}
  4 languages and 6144 pieces: {like: 4 languages, pieces: 6144}
  8 languages and 6144 pieces: {like: 8 languages, pieces: 6144}
