# XLM's comparison of random, CLM and MLM initialization for translators. The English and French text comes from
# disjoint halves of Multi30k; the supervised runs have 10% of its pairs.
recipe: compare
measure: translation
test: "{data}/multi30k/test.tsv.xz"
to: en,fr
shared:
  data: "{data}/multi30k/train.tsv.xz"
  to: en,fr
  width: 128
  heads: 4
  hidden: 384
  pieces: 2048
  batch_tokens: 2048
  compile: "no"
  max_tokens: 48
  validations: 1
first:
  MLM: {objectives: mlm, disjoint: true, layers: 3, masking: 0.3, learning_rate: 0.005, steps: 2500}
  CLM: {like: MLM, objectives: clm, steps: 1200}
  random: {like: MLM, steps: 1, learning_rate: 1e-12}  # the same vocabulary and architecture, untrained
runs:
  unsupervised from random:
    recipe: back-translate
    init: "{output}/random"
    disjoint: true
    marked: 0
    label_smoothing: 0
    denoising: 1
    learning_rate: 0.002
    steps: 430
  unsupervised from CLM: {like: unsupervised from random, init: "{output}/CLM"}
  unsupervised from MLM: {like: unsupervised from random, init: "{output}/MLM"}
  supervised from random:
    recipe: translate
    init: "{output}/random"
    data: "{data}/multi30k/train.tsv.xz:0.1"
    source: en,fr
    marked: 0
    lexicon: false
    learning_rate: 0.003
    steps: 300
  supervised from CLM: {like: supervised from random, init: "{output}/CLM"}
  supervised from MLM: {like: supervised from random, init: "{output}/MLM"}
  supervised + back-translation from random:
    like: unsupervised from random
    init: "{output}/supervised from random"
    pairs: "{data}/multi30k/train.tsv.xz:0.1"
    denoising: 0
    anchor: 0
    learning_rate: 0.0015
    steps: 120
  supervised + back-translation from CLM:
    like: supervised + back-translation from random
    init: "{output}/supervised from CLM"
  supervised + back-translation from MLM:
    like: supervised + back-translation from random
    init: "{output}/supervised from MLM"
