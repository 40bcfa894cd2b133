# The bridge from DINOv2 into the shared embedding space, for `small` and `--vision dinov2`.
recipe: bridge
extends: none
