# The effect of XLM's TLM objective on bitext retrieval. Both runs have the same sentences and number of steps.
recipe: compare
measure: bitext
test: "{data}/multi30k/test.tsv.xz"
to: en,fr
shared:
  data: "{data}/multi30k/train.tsv.xz"
  to: en,fr
  layers: 3
  width: 128
  heads: 4
  hidden: 384
  pieces: 2048
  batch_tokens: 2048
  compile: "no"
  masking: 0.3
  learning_rate: 0.005
  steps: 2200
  validations: 1
runs:
  MLM: {objectives: mlm}
  MLM + TLM: {objectives: "mlm,tlm"}
