# The bridge from SigLIP 2 into the shared space, through a memory of about 5,000 Flickr8k, COCO and MSVD sentences.
recipe: bridge
projection: memory
vision: siglip2
layout: ["flickr8k/train.tsv*:0.12", "caption-text/coco.en.*:0.008", "caption-text/msvd.en.*:0.007"]
val_layout: []
epochs: 2
learning_rate: 0.001
weight_decay: 0
extends: none
