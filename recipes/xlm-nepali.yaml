# XLM's low-resource language modeling: Nepali with a related language, a distant one, or both.
# `steps` gives each run about 330 Nepali batches.
recipe: compare
measure: perplexity
split: "{data}/mono/ne.txt.xz"
parts: {train: 3000, val: 300, test: 2000}
test: "{output}/test.ne.txt"
shared:
  objectives: clm
  val: "{output}/val.ne.txt"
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
runs:
  Nepali: {data: "{output}/train.ne.txt", steps: 330}
  Nepali + English: {data: "{output}/train.ne.txt,{data}/mono/en.txt.xz", steps: 990}
  Nepali + Hindi: {data: "{output}/train.ne.txt,{data}/mono/hi.txt.xz", steps: 990}
  Nepali + both: {data: "{output}/train.ne.txt,{data}/mono/en.txt.xz,{data}/mono/hi.txt.xz", steps: 1650}
