"""Vision-language models: long descriptions of images, and answers to questions about them."""
