# The captioner of `small`: that of `zero-shot`, fine-tuned on images, and on COCO and video captions as text.
# `make models` passes init, extends and translators.
recipe: caption
text:
  - caption-text/coco.en.*:0.09
  - caption-text/msvd.en.*:0.06
to: en,de,fr,zh
new_vocabulary: true
pieces: 2816
epochs: 2
batch_tokens: 4096
learning_rate: 0.0015
noise: 0.08
examples: 64
temperature: 0.08
beams: 5
validations: 4
compile: no
