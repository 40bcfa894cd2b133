# A DINOv2 bridge with better non-English image retrieval than the built-in one, and worse captions.
recipe: bridge
unpaired: 3
flips: true
neutral: false
cosine: 2
temperature: 0.04
epochs: 20
validations: 1  # keep the final weights: recall still improves after the validation loss starts to rise
